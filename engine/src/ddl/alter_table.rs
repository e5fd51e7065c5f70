//! ALTER TABLE. Each form changes only the catalog, in one commit, where storage checks the new columns
//! against the table's rows.

use moulin_sql::{
    AddedColumn, ColumnChange, Constraint, ConstraintChange, LayoutChange, PolicyChange, PropertyChange,
    TableAction,
};
use moulin_storage::{Column, Object, Privilege, Transaction};
use moulin_types::{Error, ObjectName, Result, SqlType, quote_identifier};

use super::column::{NewColumn, check_default, drop_identity};
use super::constraint::with_checks;
use super::table::{TableOptions, TableProperties, check_column_count};
use crate::history::retention::RetentionChange;
use crate::layout::{clustering, search};
use crate::{Outcome, StatementContext, dml, policy};

/// A table that is being changed within a commit.
pub(super) struct Draft<'a> {
    pub tx: &'a Transaction<'a>,
    pub table: Object,
    pub properties: TableProperties,
    /// The new columns. Those of `properties` stay as they were, for storage to compare.
    pub columns: Vec<Column>,
    /// Those of added columns.
    policies: Vec<PolicyChange>,
}

type Edit = Box<dyn FnOnce(&StatementContext, &mut Draft) -> Result<()> + Send>;

pub(crate) fn alter(
    context: &StatementContext,
    name: &ObjectName,
    if_exists: bool,
    action: TableAction,
) -> Result<Outcome> {
    edit(context, name, if_exists, prepare(context, name, action)?)
}

pub(super) fn edit(
    context: &StatementContext,
    name: &ObjectName,
    if_exists: bool,
    change: impl FnOnce(&StatementContext, &mut Draft) -> Result<()> + Send + 'static,
) -> Result<Outcome> {
    let kind = context.store().read(|reader| context.stored_kind(reader, name))?;
    let seen = context.store().read(|reader| {
        let table = context.find(reader, kind, name)?;
        table.map(|table| Ok((table.id, context.hidden_in(reader, table.id)?))).transpose()
    })?;
    let altered = context.alter_object(kind, name, if_exists, |context, tx, table| {
        let (_, hidden) = seen.filter(|(id, _)| *id == table.id).ok_or_else(|| context.restart())?;
        let mut draft = Draft::of(tx, table)?;
        let before = draft.properties.clone();
        change(context, &mut draft)?;
        draft.check_suits_query()?;
        clustering::check_change((&before, &draft.properties), &draft.columns, &hidden)?;
        policy::follow_columns(tx, draft.table.id, (&draft.properties.columns, &draft.columns), &hidden)?;
        let (table, policies) = (draft.table.clone(), std::mem::take(&mut draft.policies));
        draft.store()?;
        policy::apply(context, tx, &table, &policies)
    });
    altered.wait()
}

/// For the work that comes ahead of the commit.
fn owned(context: &StatementContext, table: &ObjectName) -> Result<Option<Object>> {
    context.store().read(|reader| {
        context.find_for(reader, Privilege::Ownership, context.stored_kind(reader, table)?, table)
    })
}

/// Empty if there is no such table.
fn present_columns(context: &StatementContext, table: &ObjectName) -> Result<Vec<Column>> {
    let table = owned(context, table)?;
    Ok(table.map(|table| table.definition::<TableProperties>()).transpose()?.unwrap_or_default().columns)
}

/// Keeps rows that are already deleted from standing against what `narrow` makes of the columns.
pub(super) fn shed_deleted_rows(
    context: &StatementContext,
    table: &ObjectName,
    narrow: impl FnMut(&mut Column),
) -> Result<()> {
    let Some(table) = owned(context, table)? else {
        return Ok(());
    };
    let TableProperties { mut columns, .. } = table.definition()?;
    columns.iter_mut().for_each(narrow);
    context.store().shed_deleted_rows(table.id, &columns)
}

/// Fails unless the CHECKs among the constraints make sense once the columns are added.
fn try_checks<'a>(
    context: &StatementContext,
    table: &ObjectName,
    added: impl Iterator<Item = &'a Column>,
    constraints: &[Constraint],
) -> Result<()> {
    let mut columns = present_columns(context, table)?;
    if !columns.is_empty() {
        columns.extend(added.cloned());
        with_checks(context, columns, constraints)?;
    }
    Ok(())
}

/// Does ahead of the commit whatever needs the binder.
fn prepare(context: &StatementContext, table: &ObjectName, action: TableAction) -> Result<Edit> {
    Ok(match action {
        TableAction::RenameTo(name) => {
            Box::new(move |context, draft| context.rename_in(draft.tx, &draft.table, &name))
        }
        TableAction::Change(mut change) => {
            let retention = RetentionChange::take_from(context, &mut change)?;
            let edit = change_properties(context, table, change)?;
            Box::new(move |context, draft| {
                retention.apply(draft.tx, &draft.table).and_then(|()| edit(context, draft))
            })
        }
        TableAction::AddColumns(added) => {
            let define = |added: AddedColumn| Ok((NewColumn::define(context, 0, &added.column)?, added));
            let added: Vec<_> = added.into_iter().map(define).collect::<Result<_>>()?;
            let constraints: Vec<_> = added.iter().flat_map(|(_, added)| added.constraints.clone()).collect();
            try_checks(context, table, added.iter().map(|(new, _)| &new.column), &constraints)?;
            Box::new(|context, draft| draft.add(context, added))
        }
        TableAction::Constraint(change) => {
            if let ConstraintChange::Add(constraints) = &change {
                try_checks(context, table, std::iter::empty(), constraints)?;
                let required: Vec<_> = constraints.iter().flat_map(Constraint::primary_columns).collect();
                shed_deleted_rows(context, table, |column| {
                    column.nullable &= !required.contains(&&column.name)
                })?;
            }
            Box::new(|context, draft| draft.change_constraint(context, change))
        }
        TableAction::Layout(change) => Box::new(|context, draft| draft.change_layout(context, change)),
        TableAction::DropColumns { names, if_exists } => {
            Box::new(move |_, draft| names.iter().try_for_each(|name| draft.drop_column(name, if_exists)))
        }
        TableAction::RenameColumn { from, to } => Box::new(move |_, draft| draft.rename_column(&from, to)),
        TableAction::AlterColumns(mut changes) => {
            if let Some(table) = owned(context, table)? {
                let TableProperties { mut columns, .. } = table.definition()?;
                for (name, change) in &mut changes {
                    let Some(column) = columns.iter_mut().find(|column| column.name == *name) else {
                        continue;
                    };
                    match change {
                        ColumnChange::Default(Some(default)) => {
                            *default = check_default(context, default, column.sql_type)?.0;
                        }
                        ColumnChange::Nullable(nullable) => column.nullable = *nullable,
                        ColumnChange::Type(sql_type) => column.sql_type = *sql_type,
                        _ => {}
                    }
                }
                context.store().shed_deleted_rows(table.id, &columns)?;
            }
            Box::new(|_, draft| {
                changes.into_iter().try_for_each(|(name, change)| draft.change(&name, change))
            })
        }
    })
}

fn change_properties(context: &StatementContext, table: &ObjectName, change: PropertyChange) -> Result<Edit> {
    Ok(match change {
        PropertyChange::Set(mut options) => {
            let comment = options.take_text("COMMENT")?;
            let (options, columns) =
                (TableOptions::parse(context, options)?, present_columns(context, table)?);
            if !columns.is_empty() {
                options.check(&columns)?;
            }
            Box::new(|_, draft| {
                draft.table.comment = comment.or(draft.table.comment.take());
                draft.properties.set(options);
                Ok(())
            })
        }
        PropertyChange::Unset(keys) => {
            Box::new(move |context, draft| keys.iter().try_for_each(|key| draft.unset(context, key)))
        }
    })
}

impl<'a> Draft<'a> {
    pub fn of(tx: &'a Transaction<'a>, table: Object) -> Result<Self> {
        let properties: TableProperties = table.definition()?;
        Ok(Self { tx, table, columns: properties.columns.clone(), properties, policies: Vec::new() })
    }

    pub fn store(mut self) -> Result<()> {
        self.table.set_definition(&self.properties)?;
        self.tx.update_object(&self.table)?;
        self.tx.set_columns(self.table.id, &self.columns)
    }

    /// A derived table's columns are its query's, and nothing is loaded into it.
    fn check_suits_query(&self) -> Result<()> {
        let TableProperties { columns, keys, stage_file_format, stage_copy_options, .. } = &self.properties;
        let bare = |column: &Column| Column { comment: None, ..column.clone() };
        let is_for_loads = self.properties.enable_schema_evolution
            || stage_file_format.is_some()
            || !stage_copy_options.is_empty();
        if self.table.kind.is_derived()
            && (is_for_loads
                || !keys.is_empty()
                || !columns.iter().map(bare).eq(self.columns.iter().map(bare)))
        {
            let kind = self.table.kind.label().to_lowercase();
            return Err(Error::unsupported(format!(
                "changing the columns, constraints or load options of a {kind}"
            )));
        }
        Ok(())
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        self.columns.iter().position(|column| column.name == name).ok_or_else(|| super::unknown_column(name))
    }

    fn unset(&mut self, context: &StatementContext, key: &str) -> Result<()> {
        if key == "COMMENT" {
            self.table.comment = None;
        } else if !self.properties.unset(key) {
            return Err(super::unknown_property(key, context));
        }
        Ok(())
    }

    fn change_layout(&mut self, context: &StatementContext, change: LayoutChange) -> Result<()> {
        let TableProperties { cluster_by, layout, .. } = &mut self.properties;
        if let LayoutChange::AddSearch(_) | LayoutChange::DropSearch(_) = change {
            let schema = self.tx.object(self.table.parent)?.ok_or_else(|| context.restart())?;
            context.require(self.tx, Privilege::AddSearchOptimization, &schema)?;
        } else if cluster_by.is_none() {
            return Err(clustering::not_clustered(&self.table));
        }
        match change {
            LayoutChange::SuspendRecluster => layout.is_recluster_suspended = true,
            LayoutChange::ResumeRecluster => layout.is_recluster_suspended = false,
            LayoutChange::AddSearch(targets) => {
                search::add(&mut layout.search, &self.columns, targets.as_deref(), self.tx.version())?;
            }
            LayoutChange::DropSearch(targets) => {
                search::drop(&mut layout.search, &self.columns, targets.as_deref())?
            }
        }
        Ok(())
    }

    fn add(&mut self, context: &StatementContext, added: Vec<(NewColumn, AddedColumn)>) -> Result<()> {
        let mut all_constraints = Vec::new();
        for (new, AddedColumn { constraints, policies, if_not_exists, .. }) in added {
            match self.position(&new.column.name) {
                Ok(_) if if_not_exists => continue,
                Ok(_) => return Err(dml::duplicate_column(&new.column.name)),
                Err(_) => self.add_column(new)?,
            }
            all_constraints.extend(constraints);
            self.policies.extend(policies);
        }
        self.add_constraints(context, &all_constraints)
    }

    pub fn add_column(&mut self, mut new: NewColumn) -> Result<()> {
        let unstored = self.columns.last().map_or(0, |last| last.field_id + 1);
        new.column.field_id = match self.properties.columns.last() {
            Some(stored) if stored.field_id + 1 < unstored => unstored,
            _ => self.tx.next_field_id(self.table.id)?.max(unstored),
        };
        check_column_count(self.columns.len() + 1)?;
        self.columns.push(new.attach(self.tx, &self.table)?);
        Ok(())
    }

    pub fn drop_column(&mut self, name: &str, if_exists: bool) -> Result<()> {
        let position = match self.position(name) {
            Err(_) if if_exists => return Ok(()),
            position => position?,
        };
        self.release_column(position)?;
        let column = self.columns.remove(position);
        if self.columns.is_empty() {
            return Err(Error::invalid("A table's only column cannot be dropped."));
        }
        drop_identity(self.tx, self.table.id, &column)
    }

    fn rename_column(&mut self, from: &str, to: String) -> Result<()> {
        let position = self.position(from)?;
        if self.position(&to).is_ok() {
            return Err(dml::duplicate_column(&to));
        }
        self.rename_in_checks(from, &to)?;
        self.columns[position].name = to;
        Ok(())
    }

    pub fn change(&mut self, name: &str, change: ColumnChange) -> Result<()> {
        let position = self.position(name)?;
        let column = &mut self.columns[position];
        match change {
            ColumnChange::Nullable(nullable) => column.nullable = nullable,
            ColumnChange::Comment(comment) => column.comment = comment,
            ColumnChange::Default(default) => {
                drop_identity(self.tx, self.table.id, column)?;
                column.default = default;
            }
            ColumnChange::Type(new) => {
                check_type_change(column, new)?;
                column.sql_type = new;
            }
        }
        Ok(())
    }
}

/// Allows the changes under which stored values keep their meaning.
fn check_type_change(column: &Column, new: SqlType) -> Result<()> {
    let reason = match (column.sql_type, new) {
        (old, new) if old == new => return Ok(()),
        (SqlType::Varchar { length: old }, SqlType::Varchar { length: new }) if old < new => return Ok(()),
        (SqlType::Number { scale: old, .. }, SqlType::Number { scale: new, .. }) if old == new => {
            return Ok(());
        }
        (SqlType::Varchar { .. }, SqlType::Varchar { .. }) => {
            " because reducing the length of a varchar is not supported"
        }
        (SqlType::Number { .. }, SqlType::Number { .. }) => {
            " because changing the scale of a number is not supported"
        }
        _ => "",
    };
    let (name, old) = (quote_identifier(&column.name), column.sql_type);
    Err(Error::invalid(format!("cannot change column {name} from type {old} to {new}{reason}.")))
}
