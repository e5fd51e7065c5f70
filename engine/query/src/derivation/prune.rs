//! Drops the columns that nothing reads, so that they are not kept between refreshes and their changes mean nothing.

use std::collections::HashSet;
use std::rc::Rc;

use crate::tree::{ColumnId, Relation, Scalar};

/// Also leaves each table as an outline, since a policy's own tables were bound with their rows.
pub(super) fn prune(relation: &mut Relation, mut needed: HashSet<ColumnId>) {
    match relation {
        Relation::Table { snapshot, columns } => {
            let (kept, outline) = (kept_of(columns.iter().copied(), &needed), Rc::make_mut(snapshot));
            outline.partitions.clear();
            retain(&mut outline.schema.columns, &kept);
            retain(columns, &kept);
        }
        Relation::Project { columns, .. } => {
            columns.retain(|(id, _)| needed.contains(id));
            needed.clear();
        }
        Relation::Extend { input, columns } | Relation::Window { input, columns } => {
            columns.retain(|(id, _)| needed.contains(id));
            if columns.is_empty() {
                *relation = std::mem::replace(&mut **input, Relation::Unit);
                return prune(relation, needed);
            }
        }
        Relation::Keep { columns, .. } => {
            columns.retain(|id| needed.contains(id));
            needed.clone_from(columns);
        }
        Relation::Aggregate { keys, aggregates, .. } => {
            if keys.is_empty() {
                let kept = kept_of(aggregates.iter().map(|(id, _)| *id), &needed);
                retain(aggregates, &kept);
            } else {
                aggregates.retain(|(id, _)| needed.contains(id));
            }
            needed.clear();
        }
        Relation::UnionAll { inputs, columns } => {
            let kept = kept_of(columns.iter().copied(), &needed);
            retain(columns, &kept);
            for (input, values) in inputs {
                retain(values, &kept);
                prune(input, values.iter().flat_map(Scalar::columns).collect());
            }
            return;
        }
        _ => {}
    }
    needed.extend(relation.scalars().into_iter().flat_map(Scalar::columns));
    relation.inputs_mut().into_iter().for_each(|input| prune(input, needed.clone()));
}

/// For each column, whether it stays. Some column has to.
fn kept_of(columns: impl Iterator<Item = ColumnId>, needed: &HashSet<ColumnId>) -> Vec<bool> {
    let mut kept: Vec<_> = columns.map(|id| needed.contains(&id)).collect();
    if !kept.contains(&true) {
        kept.iter_mut().take(1).for_each(|first| *first = true);
    }
    kept
}

fn retain<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}
