//! Reads less of a table by the filters above its scan, those that a join or a top-N works out as it runs
//! included: no partition or page that their bounds rule out, and of the others only the rows that pass.
//!
//! Every filter is still applied where it stands, so one that is dropped here, or fails, costs only time.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::FilterBuilder;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::{snapshot_generation, snapshot_physical_expr};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use moulin_storage::RowReader;
use moulin_storage::partition::{Picked, Picks, WantedColumn};
use moulin_types::Result;
use roaring::RoaringBitmap;

use super::mesh::Mesh;
use super::pages::rows_that_cannot_pass;
use super::prune::Bounded;
use super::spec::Slice;

/// Smaller partitions are read whole.
pub(super) const SIFTED_ROWS_MIN: u64 = 8192;
/// Fewer small partitions than this are quicker to read than to rule out.
const PRUNED_PARTITIONS_MIN: usize = 8;

pub(super) struct Sieve {
    /// Each with the generation of which there are meshes. One that never changes has generation 0.
    filters: Vec<(Arc<dyn PhysicalExpr>, Option<u64>)>,
    /// All the filters.
    whole: Arc<dyn PhysicalExpr>,
    /// Its form for bounds, as of a generation.
    bounds: Option<(u64, Option<PruningPredicate>)>,
    schema: SchemaRef,
    columns: Vec<WantedColumn>,
    /// When partitions were last dropped. Planning has dropped those that generation 0 rules out.
    pruned_at: u64,
    /// Each with the place of the filter that it is part of, the most rewarding first.
    meshes: Vec<(usize, Mesh)>,
}

impl Sieve {
    /// `None` without filters. They are over `schema`, whose fields are `columns`.
    pub fn new(
        filters: &[Arc<dyn PhysicalExpr>],
        schema: SchemaRef,
        columns: Vec<WantedColumn>,
    ) -> Option<Self> {
        // Those that never change are taken together, so that both ends of a range make one mesh.
        let (changing, fixed): (Vec<_>, Vec<_>) =
            filters.iter().cloned().partition(|filter| snapshot_generation(filter) > 0);
        (!filters.is_empty()).then(|| Self {
            filters: std::iter::once(conjunction(fixed))
                .chain(changing)
                .map(|filter| (filter, None))
                .collect(),
            whole: conjunction(filters.iter().cloned()),
            bounds: None,
            schema,
            columns,
            pruned_at: 0,
            meshes: Vec::new(),
        })
    }

    /// Drops the partitions that the filters have come to rule out, if that may save more than it costs.
    pub fn prune(&mut self, slices: &mut VecDeque<Slice>) {
        let is_large = slices.front().is_some_and(|next| next.partition.rows >= SIFTED_ROWS_MIN);
        let generation = snapshot_generation(&self.whole);
        if generation == self.pruned_at
            || !(is_large || (self.pruned_at == 0 && slices.len() >= PRUNED_PARTITIONS_MIN))
        {
            return;
        }
        self.pruned_at = generation;
        let partitions = slices.iter().map(|slice| &slice.partition).collect();
        let bounded = Bounded { schema: Arc::clone(&self.schema), columns: self.columns.clone(), partitions };
        if let Some(Ok(keep)) = self.bounds().map(|bounds| bounds.prune(&bounded)) {
            let mut keep = keep.into_iter();
            slices.retain(|_| keep.next().unwrap_or(true));
        }
    }

    /// The rows of the pages whose bounds rule them out.
    pub fn ruled_out(&mut self, reader: &mut RowReader) -> Result<RoaringBitmap> {
        let (schema, columns) = (Arc::clone(&self.schema), collect_columns(&self.whole));
        let Some(bounds) = self.bounds() else { return Ok(RoaringBitmap::new()) };
        let mut pages = vec![None; schema.fields().len()];
        for column in columns {
            pages[column.index()] = reader.stored.pages(column.index())?;
        }
        Ok(rows_that_cannot_pass(bounds, &schema, &pages))
    }

    fn bounds(&mut self) -> Option<&PruningPredicate> {
        let generation = snapshot_generation(&self.whole);
        self.bounds.take_if(|(known, _)| *known != generation);
        let (_, bounds) = self.bounds.get_or_insert_with(|| {
            let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(&self.schema));
            let bounds =
                snapshot_physical_expr(Arc::clone(&self.whole)).and_then(|now| builder.try_build(now));
            (generation, bounds.ok().filter(|bounds| !bounds.always_true()))
        });
        bounds.as_ref()
    }

    /// Those of `picks` that may pass. Leaves in `read` their values of the columns that were read to find them.
    pub fn sift(
        &mut self,
        reader: &mut RowReader,
        mut picks: Picks,
        read: &mut [Option<Picked>],
    ) -> Result<Picks> {
        self.renew_meshes();
        for (_, mesh) in &mut self.meshes {
            if picks.is_empty() || mesh.rests() {
                continue;
            }
            for &column in &mesh.columns {
                if read[column].is_none() {
                    read[column] = Some(reader.read(column, &picks)?);
                }
            }
            let Some(passing) = mesh.passing(read) else { continue };
            picks = picks.filter(&passing);
            let passing = FilterBuilder::new(&BooleanArray::from(passing)).optimize().build();
            for values in read.iter_mut().flatten() {
                *values = values.filter(&passing)?;
            }
        }
        self.meshes.sort_by(|(_, left), (_, right)| left.price().total_cmp(&right.price()));
        Ok(picks)
    }

    /// Makes one mesh of each filter's conditions on the same columns.
    fn renew_meshes(&mut self) {
        for (place, (filter, known)) in self.filters.iter_mut().enumerate() {
            let generation = Some(snapshot_generation(filter));
            if std::mem::replace(known, generation) == generation {
                continue;
            }
            self.meshes.retain(|(of, _)| *of != place);
            let Ok(filter) = snapshot_physical_expr(Arc::clone(filter)) else { continue };
            let mut conditions = split_conjunction(&filter);
            while let Some(columns) = conditions.first().map(|first| collect_columns(first)) {
                let alike = conditions.extract_if(.., |other| collect_columns(other) == columns);
                self.meshes
                    .extend(Mesh::new(conjunction(alike.cloned()), &self.schema).map(|mesh| (place, mesh)));
            }
        }
    }
}
