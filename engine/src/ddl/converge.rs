//! CREATE OR ALTER TABLE on a table that exists: the changes of ALTER TABLE that make it as described, in
//! one commit. Columns are matched by name.

use moulin_sql::{ColumnChange, Constraint, Create, Lifetime, Rule};
use moulin_types::{Error, Result, quote_identifier};

use super::alter_table::{self, Draft};
use super::column::{NewColumn, identity_of};
use super::table::TableOptions;
use crate::history::retention::RetentionChange;
use crate::{Outcome, StatementContext};

pub(super) fn converge(
    context: &StatementContext,
    create: &Create,
    wanted: Vec<NewColumn>,
    constraints: Vec<Constraint>,
    options: TableOptions,
    retention: RetentionChange,
) -> Result<Outcome> {
    if constraints.iter().any(|constraint| matches!(constraint.rule, Rule::Check(_))) {
        return Err(Error::unsupported("CHECK in CREATE OR ALTER TABLE"));
    }
    alter_table::shed_deleted_rows(context, &create.name, |column| {
        if let Some(new) = wanted.iter().find(|new| new.column.name == column.name) {
            (column.sql_type, column.nullable) = (new.column.sql_type, new.column.nullable);
        }
    })?;
    let (comment, lifetime) = (create.comment.clone(), create.lifetime);
    alter_table::edit(context, &create.name, false, move |context, draft| {
        let parent_is_transient = draft.tx.object(draft.table.parent)?.is_some_and(|schema| schema.transient);
        if draft.table.is_temporary() != (lifetime == Lifetime::Temporary)
            || draft.table.transient != (lifetime != Lifetime::Permanent || parent_is_transient)
        {
            return Err(Error::invalid(
                "CREATE OR ALTER cannot change whether a table is transient or temporary.",
            ));
        }
        converge_columns(draft, wanted)?;
        draft.table.comment = comment;
        draft.properties.reset_to(options);
        draft.add_keys(context, &constraints)?;
        retention.or_unset().apply(draft.tx, &draft.table)
    })
}

fn converge_columns(draft: &mut Draft, wanted: Vec<NewColumn>) -> Result<()> {
    let old: Vec<_> = draft.columns.iter().map(|column| column.name.clone()).collect();
    let (kept, dropped): (Vec<_>, Vec<_>) =
        old.iter().partition(|name| wanted.iter().any(|new| new.column.name == **name));
    if !kept.iter().zip(&wanted).all(|(name, new)| **name == new.column.name) {
        return Err(Error::invalid(
            "CREATE OR ALTER keeps the order of columns, and adds new ones only at the end.",
        ));
    }
    let mut wanted = wanted.into_iter();
    for new in wanted.by_ref().take(kept.len()) {
        let (name, old) = (&new.column.name, draft.columns[draft.position(&new.column.name)?].clone());
        if !new.is_identity() {
            draft.change(name, ColumnChange::Default(new.column.default.clone()))?;
        } else if identity_of(draft.tx, draft.table.id, &old)? != new.identity() {
            return Err(Error::invalid(format!(
                "Column {} cannot be given another identity.",
                quote_identifier(name)
            )));
        }
        if old.collation != new.column.collation {
            return Err(Error::unsupported("changing a column's collation"));
        }
        draft.change(name, ColumnChange::Type(new.column.sql_type))?;
        draft.change(name, ColumnChange::Nullable(new.column.nullable))?;
        draft.change(name, ColumnChange::Comment(new.column.comment.clone()))?;
    }
    wanted.try_for_each(|new| draft.add_column(new))?;
    dropped.into_iter().try_for_each(|name| draft.drop_column(name, false))
}
