//! Rules out partitions by their Bloom filters.

use std::collections::HashSet;

use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use moulin_storage::layout::hash_values;
use moulin_storage::{Column, ObjectId, Partition, PartitionId, Reader};
use moulin_types::Result;

use super::TableScan;

/// With more values, most filters would have the bits of one of them, and be slower to ask than their rows.
const VALUES_MAX: usize = 500;

/// Something that holds for every row that passes a filter.
enum Lookup<'a> {
    /// The column has a value with one of these hashes.
    Among(&'a Column, Vec<u64>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

pub(super) fn narrow_down(
    (scan, searched): (&TableScan, &[(Column, Expr)]),
    filters: &[Expr],
    partitions: &mut Vec<&Partition>,
) -> Result<()> {
    if searched.is_empty() || partitions.is_empty() {
        return Ok(());
    }
    let Some(lookup) = Lookup::of_all(filters.iter(), searched) else { return Ok(()) };
    let candidates = partitions.iter().map(|partition| partition.id).collect();
    let lacking = scan.store.read(|reader| lookup.fails_in(reader, scan.snapshot.table_id, candidates))?;
    partitions.retain(|partition| !lacking.contains(&partition.id));
    Ok(())
}

impl<'a> Lookup<'a> {
    fn of(condition: &Expr, searched: &'a [(Column, Expr)]) -> Option<Self> {
        match condition {
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
                Self::of_all(split_conjunction(condition).into_iter(), searched)
            }
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => {
                let mut options: Vec<Self> = Vec::new();
                for option in split_binary(condition, Operator::Or) {
                    match (options.last_mut(), Self::of(option, searched)?) {
                        (Some(Self::Among(last, hashes)), Self::Among(column, more))
                            if last.field_id == column.field_id =>
                        {
                            hashes.extend(more);
                        }
                        (_, option) => options.push(option),
                    }
                }
                Some(Self::Any(options))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                let among = |value, constant| Self::among(value, std::slice::from_ref(constant), searched);
                among(&**left, &**right).or_else(|| among(&**right, &**left))
            }
            Expr::InList(InList { expr, list, negated: false }) => Self::among(expr, list, searched),
            _ => None,
        }
    }

    fn of_all<'e>(
        conditions: impl Iterator<Item = &'e Expr>,
        searched: &'a [(Column, Expr)],
    ) -> Option<Self> {
        let known = conditions.filter_map(|condition| Self::of(condition, searched));
        let known: Vec<_> = known.filter(|lookup| lookup.value_count() <= VALUES_MAX).collect();
        (!known.is_empty()).then_some(Self::All(known))
    }

    fn among(value: &Expr, constants: &[Expr], searched: &'a [(Column, Expr)]) -> Option<Self> {
        let ((column, _), mut hashes) = (searched.iter().find(|(_, known)| known == value)?, Vec::new());
        for constant in constants {
            hash_values(&constant.as_literal()?.to_array().ok()?, &mut hashes).ok()?;
        }
        Some(Self::Among(column, hashes))
    }

    fn value_count(&self) -> usize {
        match self {
            Self::Among(_, hashes) => hashes.len(),
            Self::All(parts) | Self::Any(parts) => parts.iter().map(Self::value_count).sum(),
        }
    }

    /// Those of the candidates in which it holds for no row.
    fn fails_in(
        &self,
        reader: &Reader,
        table: ObjectId,
        mut candidates: HashSet<PartitionId>,
    ) -> Result<HashSet<PartitionId>> {
        match self {
            _ if candidates.is_empty() => Ok(candidates),
            Self::Among(column, hashes) => reader.partitions_lacking((table, column), hashes, &candidates),
            Self::Any(options) => {
                options.iter().try_fold(candidates, |failing, option| option.fails_in(reader, table, failing))
            }
            Self::All(parts) => {
                let mut failing = HashSet::new();
                for part in parts {
                    failing.extend(part.fails_in(reader, table, candidates.clone())?);
                    candidates.retain(|id| !failing.contains(id));
                }
                Ok(failing)
            }
        }
    }
}
