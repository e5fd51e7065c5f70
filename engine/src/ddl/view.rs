//! Views. A view keeps its query as typed, and its column names as they were when it was created; each
//! statement binds the query anew, in the view's own schema.

use std::collections::HashSet;

use moulin_query::{BindContext, View};
use moulin_sql::{
    Create, CreateMode, PropertyChange, Show, ViewAction, ViewDefinition, ast, mask_secrets, parse_query,
};
use moulin_storage::{Object, ObjectKind, Reader, Transaction};
use moulin_types::{Error, ObjectName, Result, SqlType, quote_identifier};
use serde::{Deserialize, Serialize};

use super::show::dated_text_columns;
use crate::derived::Derived;
use crate::{Outcome, StatementContext, dml};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ViewProperties {
    pub columns: Vec<ViewColumn>,
    /// The query as typed.
    pub query: String,
    /// The CREATE statement as typed.
    pub text: String,
    pub secure: bool,
    pub change_tracking: bool,
    /// The name by which a RECURSIVE view's query reads its own rows.
    pub recursive_as: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ViewColumn {
    pub name: String,
    pub sql_type: SqlType,
    pub nullable: bool,
    pub comment: Option<String>,
}

impl ViewProperties {
    /// Only its owner sees the text and the query of a secure view. For anybody else they are empty.
    pub(crate) fn shown(context: &StatementContext, reader: &Reader, view: &Object) -> Result<Self> {
        let mut properties: Self = view.definition()?;
        if properties.secure && !context.has_role(reader, &view.owner)? {
            (properties.text, properties.query) = (String::new(), String::new());
        }
        Ok(Self {
            text: mask_secrets(&properties.text),
            query: mask_secrets(&properties.query),
            ..properties
        })
    }

    pub(crate) fn set_comment(&mut self, name: &str, comment: Option<String>) -> Result<()> {
        let column = self.columns.iter_mut().find(|column| column.name == name);
        column.ok_or_else(|| super::unknown_column(name))?.comment = comment;
        Ok(())
    }
}

/// The CREATE statement of a plain or materialized view as it may be seen, and whether the view is secure.
pub(crate) fn shown_text(
    context: &StatementContext,
    reader: &Reader,
    view: &Object,
) -> Result<(String, bool)> {
    if view.kind.is_derived() {
        return Derived::of(reader, view.clone())?.shown_text(context, reader);
    }
    ViewProperties::shown(context, reader, view).map(|shown| (shown.text, shown.secure))
}

/// The view as the binder takes it.
pub(crate) fn open(reader: &Reader, view: &Object) -> Result<View> {
    let ViewProperties { columns, query, secure, recursive_as, .. } = view.definition()?;
    let columns: Vec<_> = columns.into_iter().map(|column| column.name).collect();
    let query = with_recursion(parse_query(&query)?, recursive_as.as_deref(), &columns)?;
    Ok(View {
        id: view.id,
        name: reader.full_name(view)?,
        owner: view.owner.clone(),
        secure,
        columns,
        query,
        settings: None,
    })
}

/// A RECURSIVE view stands for a recursive CTE of its own name.
fn with_recursion(query: Box<ast::Query>, name: Option<&str>, columns: &[String]) -> Result<Box<ast::Query>> {
    let Some(name) = name else { return Ok(query) };
    let (name, columns) = (quote_identifier(name), crate::system::name_list(columns));
    let mut outer =
        parse_query(&format!("WITH RECURSIVE {name} {columns} AS (SELECT 1) SELECT * FROM {name}"))?;
    if let Some(with) = &mut outer.with {
        with.cte_tables[0].query = query;
    }
    Ok(outer)
}

pub(crate) fn create(context: &StatementContext, create: &Create, view: &ViewDefinition) -> Result<Outcome> {
    let mut options = create.options.clone();
    let change_tracking = options.take_bool("CHANGE_TRACKING")?.unwrap_or(false);
    options.finish(&context.action)?;
    if create.mode == CreateMode::IfNotExists
        && let Some(outcome) = context.check_create(ObjectKind::View, create)?
    {
        return Ok(outcome);
    }
    let existing = context.resolve(ObjectKind::View, &create.name).ok();
    let altered = existing.as_ref().filter(|_| create.mode == CreateMode::OrAlter);
    // Secondary roles do not count, as they will not when the view is read.
    let owner = context.as_role(altered.map_or(&context.state().role, |view| &view.owner));
    let existing = existing.map(|view| view.id);
    let recursive_as = view.recursive.then(|| create.name.name.clone());
    let mut home = owner.within(&context.qualify(ObjectKind::View, &create.name)?).describing();
    home.replaced_view = existing;
    let properties = ViewProperties {
        columns: columns(&home, view, recursive_as.as_deref())?,
        query: view.query_text.clone(),
        text: view.text.clone(),
        secure: view.secure,
        change_tracking,
        recursive_as,
    };
    if create.mode != CreateMode::OrAlter || existing.is_none() {
        return context.create_object(ObjectKind::View, create, properties, |_, _| Ok(())).wait();
    }
    let comment = create.comment.clone();
    let altered = context.alter_object(ObjectKind::View, &create.name, false, move |_, tx, mut view| {
        crate::policy::check_view_columns(tx, &view, &properties.columns)?;
        view.comment = comment;
        view.set_definition(&properties)?;
        tx.update_object(&view)
    });
    altered.wait()
}

fn columns(
    home: &StatementContext,
    view: &ViewDefinition,
    recursive_as: Option<&str>,
) -> Result<Vec<ViewColumn>> {
    let listed: Vec<_> = view.columns.iter().map(|(name, _)| name.clone()).collect();
    if view.recursive && listed.is_empty() {
        return Err(Error::invalid("A RECURSIVE view needs a list of columns."));
    }
    let query = with_recursion(view.query.clone(), recursive_as, &listed)?;
    let plan = home.bind(|bind| home.queries()?.plan(&query, &BindContext { binds: &[], ..bind.clone() }))?;
    if !listed.is_empty() && listed.len() != plan.columns().len() {
        return Err(Error::invalid("Invalid column definition list"));
    }
    let mut names = HashSet::new();
    let column = |(position, result): (usize, &moulin_types::ResultColumn)| {
        let (name, comment) =
            view.columns.get(position).cloned().unwrap_or_else(|| (result.name.clone(), None));
        if !names.insert(name.clone()) {
            return Err(dml::duplicate_column(&name));
        }
        Ok(ViewColumn { name, sql_type: result.sql_type, nullable: result.nullable, comment })
    };
    plan.columns().iter().enumerate().map(column).collect()
}

pub(crate) fn alter(
    context: &StatementContext,
    name: &ObjectName,
    if_exists: bool,
    action: ViewAction,
) -> Result<Outcome> {
    context
        .alter_object(ObjectKind::View, name, if_exists, |context, tx, view| {
            change(context, tx, view, action)
        })
        .wait()
}

fn change(context: &StatementContext, tx: &Transaction, mut view: Object, action: ViewAction) -> Result<()> {
    let mut properties: ViewProperties = view.definition()?;
    match action {
        ViewAction::RenameTo(name) => return context.rename_in(tx, &view, &name),
        ViewAction::Secure(secure) => properties.secure = secure,
        ViewAction::ColumnComments(comments) => {
            comments.into_iter().try_for_each(|(name, comment)| properties.set_comment(&name, comment))?;
        }
        ViewAction::Change(PropertyChange::Set(mut options)) => {
            view.comment = options.take_text("COMMENT")?.or(view.comment);
            properties.change_tracking =
                options.take_bool("CHANGE_TRACKING")?.unwrap_or(properties.change_tracking);
            options.finish(&context.action)?;
        }
        ViewAction::Change(PropertyChange::Unset(keys)) => {
            for key in keys {
                match key.as_str() {
                    "COMMENT" => view.comment = None,
                    "CHANGE_TRACKING" => properties.change_tracking = false,
                    _ => return Err(super::unknown_property(&key, context)),
                }
            }
        }
    }
    view.set_definition(&properties)?;
    tx.update_object(&view)
}

pub(crate) fn show(context: &StatementContext, show: &Show) -> Result<Outcome> {
    let columns = dated_text_columns(&[
        "name",
        "reserved",
        "database_name",
        "schema_name",
        "owner",
        "comment",
        "text",
        "is_secure",
        "is_materialized",
        "owner_role_type",
        "change_tracking",
    ]);
    context.show(ObjectKind::View, show, &columns, |reader, listed| {
        let view = &listed.object;
        let (text, secure) = shown_text(context, reader, view)?;
        let change_tracking =
            view.kind == ObjectKind::View && view.definition::<ViewProperties>()?.change_tracking;
        Ok(vec![
            view.created_at.into(),
            view.name.as_str().into(),
            "".into(),
            listed.database.as_deref().into(),
            listed.schema.as_deref().into(),
            view.owner.as_str().into(),
            listed.comment(),
            text.into(),
            secure.to_string().into(),
            view.kind.is_derived().to_string().into(),
            "ROLE".into(),
            if change_tracking { "ON" } else { "OFF" }.into(),
        ])
    })
}
