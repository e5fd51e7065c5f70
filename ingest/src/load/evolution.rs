//! Schema evolution: a load adds the columns that its records bring, and drops NOT NULL from those they lack.
//! A NUMBER column that it added gains the decimals of later values, so that an early guess rounds none.
//!
//! A load first runs against the table as it is, which costs nothing while the records fit. If they do not,
//! that pass has found the change, and the load runs again with it. The change commits with the rows.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use arrow::array::ArrayRef;
use moulin_engine::Privilege;
use moulin_formats::infer::{Fit, Inference};
use moulin_formats::{Decoded, Target};
use moulin_sql::NAME_CHARS_MAX;
use moulin_storage::{Column, Evolution, ObjectId, Reader};
use moulin_types::variant::VariantColumn;
use moulin_types::{ColumnBuilder, Error, ErrorCode, Result, SqlType, TextFormats, excerpt};
use parking_lot::Mutex;

use super::options::MatchByName;
use super::recipe::last_field_id;
use super::table::{Destination, TablePlan};

/// The most columns that one file, or one batch of records, may add.
const NEW_COLUMNS_MAX: usize = 100;
/// Records whose keys are data, such as ids, must not widen a table for ever.
const COLUMNS_MAX: usize = 2000;

/// This leaves a column room for any 64-bit integer.
const SCALE_MAX: u8 = 18;

/// How some records differ from their table.
#[derive(Default)]
pub(super) struct Drift {
    /// Of the blocks that hold a field which is no column.
    fields: Option<Box<Inference>>,
    /// The field ids of NOT NULL columns that some record lacks.
    absent: BTreeSet<u32>,
    /// The scale that each inferred column needs, by field id, where that is more than it has.
    scales: BTreeMap<u32, u8>,
}

/// The new columns that one pass has let its files or records bring so far.
#[derive(Default)]
pub(super) struct Admitted(Mutex<HashSet<String>>);

/// What a load does to its table's columns.
#[derive(Default)]
pub(super) struct Change {
    added: Vec<(String, SqlType)>,
    relaxed: Vec<u32>,
    scales: BTreeMap<u32, u8>,
}

impl Change {
    /// Adds what `plan` still lacks for the records that gave `drift`, and says whether that is anything.
    pub fn absorb(&mut self, plan: &TablePlan, drift: Drift) -> bool {
        let new = plan.new_columns(&drift);
        let is_needed = !(new.is_empty() && drift.absent.is_empty() && drift.scales.is_empty());
        self.added.extend(new);
        self.relaxed.extend(drift.absent);
        self.scales.extend(drift.scales);
        is_needed
    }

    pub fn applied_to(&self, reader: &Reader, table: ObjectId) -> Result<Evolution> {
        let mut evolution = reader.plan_evolution(table, &self.added, &self.relaxed)?;
        for column in &mut evolution.schema.columns {
            if let Some(&scale) = self.scales.get(&column.field_id).filter(|&&scale| may_gain(column, scale))
            {
                column.sql_type = SqlType::Number { precision: SqlType::PRECISION_MAX, scale };
            }
        }
        Ok(evolution)
    }
}

fn may_gain(column: &Column, decimals: u8) -> bool {
    column.is_inferred && matches!(column.sql_type, SqlType::Number { scale, .. } if scale < decimals)
}

/// Shows a column of VARIANT records to an inference.
pub(super) fn add_objects(fields: &mut Inference, records: &ArrayRef) -> Result<()> {
    VariantColumn::new(records).iter().flatten().try_for_each(|record| fields.add_object(record))
}

impl Drift {
    pub fn is_empty(&self) -> bool {
        self.fields.is_none() && self.absent.is_empty() && self.scales.is_empty()
    }

    fn need_decimals(&mut self, column: &Column, decimals: u8) {
        if may_gain(column, decimals.min(SCALE_MAX)) {
            self.need_scale(column.field_id, decimals.min(SCALE_MAX));
        }
    }

    fn need_scale(&mut self, field_id: u32, scale: u8) {
        let needed = self.scales.entry(field_id).or_default();
        *needed = scale.max(*needed);
    }

    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.absent.extend(later.absent);
        later.scales.into_iter().for_each(|(field_id, scale)| self.need_scale(field_id, scale));
        match (&mut self.fields, later.fields) {
            (Some(fields), Some(later)) => fields.merge(*later)?,
            (fields, later) => *fields = fields.take().or(later),
        }
        Ok(())
    }
}

impl TablePlan {
    /// `infer` shows the decoded records to an inference. It is called only if they hold a new field.
    pub(super) fn drift(
        &self,
        decoded: &Decoded,
        infer: impl FnOnce(&mut Inference) -> Result<()>,
    ) -> Result<Drift> {
        let mut drift = Drift::default();
        if !self.evolves() {
            return Ok(drift);
        }
        let absent = decoded.missing.iter().filter_map(|&target| self.column_of_target(target));
        drift.absent.extend(absent.map(|column| self.table.columns()[column].field_id));
        for &(target, decimals) in &decoded.rounded {
            if let Some(column) = self.column_of_target(target) {
                drift.need_decimals(&self.table.columns()[column], decimals);
            }
        }
        if !decoded.unmatched.is_empty() {
            let known = self.known_names();
            if decoded.unmatched.iter().any(|name| !known.contains(&self.column_name(name))) {
                let mut fields = Inference::new(self.format(), self.ignores_case(), &self.text_formats);
                infer(&mut fields)?;
                drift.fields = Some(Box::new(fields));
            }
        }
        Ok(drift)
    }

    /// Of records that were decoded from text. That of a binary format is JSON, and has no block.
    pub(super) fn drift_of_text(&self, decoded: &Decoded, texts: &[&[u8]]) -> Result<Drift> {
        self.drift(decoded, |fields| match decoded.block() {
            Some(block) => fields.add_block(block),
            None => {
                let mut records = ColumnBuilder::new(SqlType::Variant, TextFormats::standard(), texts.len());
                texts.iter().for_each(|text| _ = records.append_text(text));
                add_objects(fields, &records.finish())
            }
        })
    }

    /// A file's own columns are converted whole, so their types say what might be rounded.
    pub(super) fn note_declared_scales(&self, drift: &mut Drift, declared: &[Target]) {
        for field in declared.iter().filter(|_| self.evolves()) {
            let decimals = match field.sql_type {
                SqlType::Number { scale: scale @ 1.., .. } => scale,
                SqlType::Float => SCALE_MAX,
                _ => continue,
            };
            let name = self.column_name(&field.name);
            if let Some(column) = self.table.columns().iter().find(|column| column.name == name) {
                drift.need_decimals(column, decimals);
            }
        }
    }

    /// Fails if the table cannot take the new columns of one file or one batch of records.
    pub(super) fn check_drift(&self, drift: &Drift) -> Result<()> {
        self.admit(drift, &Admitted::default())
    }

    /// As [`Self::check_drift`], beside the columns that the rest of the pass brings.
    pub(super) fn admit(&self, drift: &Drift, Admitted(admitted): &Admitted) -> Result<()> {
        let new = self.new_columns(drift);
        if new.is_empty() {
            return Ok(());
        }
        if let Some((name, _)) = new.iter().find(|(name, _)| name.chars().count() > NAME_CHARS_MAX) {
            let name = excerpt(name.as_bytes());
            let message = format!(
                "Field '{name}' cannot become a column: its name has over {NAME_CHARS_MAX} characters."
            );
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        let (added, mut admitted) = (new.len(), admitted.lock());
        let further: Vec<_> =
            new.into_iter().map(|(name, _)| name).filter(|name| !admitted.contains(name)).collect();
        if added <= NEW_COLUMNS_MAX
            && self.table.columns().len() + admitted.len() + further.len() <= COLUMNS_MAX
        {
            admitted.extend(further);
            return Ok(());
        }
        let message = format!(
            "This data has {added} new fields, and schema evolution adds at most {NEW_COLUMNS_MAX} columns at a \
             time, up to {COLUMNS_MAX} in all. Add them with ALTER TABLE, or load into a VARIANT column."
        );
        Err(Error::new(ErrorCode::LimitExceeded, message))
    }

    /// Runs `pass` with this plan, and then with evolved ones until it finds nothing more to change.
    pub(super) fn until_settled<T>(&self, mut pass: impl FnMut(&Self) -> Result<(T, Drift)>) -> Result<T> {
        let (mut change, mut evolved) = (Change::default(), None);
        loop {
            let plan = evolved.as_ref().unwrap_or(self);
            let (result, drift) = pass(plan)?;
            if !change.absorb(plan, drift) {
                return Ok(result);
            }
            drop(result);
            evolved = Some(self.evolved(&change)?);
        }
    }

    fn evolved(&self, change: &Change) -> Result<Self> {
        self.require(Privilege::EvolveSchema)?;
        let evolution = self.context.store().read(|reader| change.applied_to(reader, self.table.id))?;
        let table = Destination { evolution, ..self.table.clone() };
        // A rival may have added columns since this plan was made.
        let mut recipe = self.recipe.extended(table.columns(), |column| {
            !self.recipe.has_column_list || change.added.iter().any(|(name, _)| *name == column.name)
        });
        recipe.last_field_id = recipe.last_field_id.max(last_field_id(table.columns()));
        Self::new(&self.context, table, recipe)
    }

    fn new_columns(&self, drift: &Drift) -> Vec<(String, SqlType)> {
        let Some(fields) = &drift.fields else { return Vec::new() };
        let mut known = self.known_names();
        // A field that has held only nulls waits for a value to give it a type.
        let typed = fields.columns(Fit::Roomy).into_iter().filter(|field| field.sql_type != SqlType::Null);
        let named = typed.map(|field| (self.column_name(&field.name), field.sql_type));
        named.filter(|(name, _)| known.insert(name.clone())).collect()
    }

    /// The names that make no new column. The empty one is what a trailing delimiter leaves in a header.
    fn known_names(&self) -> HashSet<String> {
        let columns = self.table.columns().iter().map(|column| &column.name);
        let names = columns.chain(self.recipe.fills.iter().map(|fill| &fill.name));
        names.map(|name| self.column_name(name)).chain([String::new()]).collect()
    }

    fn column_name(&self, field: &str) -> String {
        if self.ignores_case() { field.to_uppercase() } else { field.to_owned() }
    }

    fn ignores_case(&self) -> bool {
        self.recipe.match_by_name == MatchByName::CaseInsensitive
    }
}
