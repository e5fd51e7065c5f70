//! Stages, and the other tables whose rows come from outside the engine.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{AsArray, StringViewArray};
use moulin_kernels::Collation;
use moulin_sql::ast::{self, Expr, FunctionArg, FunctionArgExpr};
use moulin_sql::{StageLocation, fold, object_name};
use moulin_storage::{Column, TableSnapshot};
use moulin_types::{Error, ObjectName, OptionValue, Options, Result, SqlType, TypedValue, Value};

use super::call::{invalid_argument, named_argument};
use super::{Binder, BoundQuery, Output, Scope, brief, evaluate, refuse};
use crate::tree::{Collated, Forms, Kernel, Op, Relation, Scalar};
use crate::{Arguments, Protection, RowSource, SourceColumn, Table, TableRef};

/// A table's rows and columns, and the columns that `*` leaves out.
pub(crate) type BoundTable = (BoundQuery, Vec<Output>);

/// The names like `$1` anywhere in a query.
pub(super) fn field_names(query: &impl ast::Visit) -> Vec<String> {
    let mut names = BTreeSet::new();
    let _: ControlFlow<()> = ast::visit_expressions(query, |expr| {
        let name = match expr {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(parts) => parts.last(),
            _ => None,
        };
        names.extend(name.filter(|name| name.value.starts_with('$')).map(fold));
        ControlFlow::Continue(())
    });
    names.into_iter().collect()
}

/// The text of `@stage/path`, bare or in single quotes.
pub(super) fn stage_text(name: &ast::Ident) -> Option<&str> {
    (name.quote_style != Some('"') && name.value.starts_with('@')).then_some(&name.value)
}

impl Binder<'_> {
    /// What `name(args)` in a FROM clause refers to.
    pub(super) fn table_ref(
        &mut self,
        name: &ast::ObjectName,
        args: Option<&ast::TableFunctionArgs>,
    ) -> Result<TableRef> {
        refuse([(args.is_some_and(|args| args.settings.is_some()), "SETTINGS")])?;
        let args = args.map(|args| args.args.as_slice());
        if let [ast::ObjectNamePart::Identifier(part)] = &name.0[..]
            && let Some(text) = stage_text(part)
        {
            return Ok(TableRef::Files {
                location: StageLocation::parse(text)?,
                options: self.stage_options(args.unwrap_or_default())?,
                fields: self.fields.clone().unwrap_or_default(),
            });
        }
        let name = object_name(name)?;
        let Some(args) = args else { return Ok(TableRef::Named(name)) };
        let mut argument = |expected| match args {
            [FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))] => self.name_or_text(expr),
            _ => Err(Error::invalid(format!("{name} takes one argument: {expected}"))),
        };
        if name == ObjectName::bare("DIRECTORY") {
            Ok(TableRef::Directory(StageLocation::parse(&argument("a stage")?)?))
        } else if name == ObjectName::bare("ERROR_TABLE") {
            Ok(TableRef::Errors(ObjectName::parse(&argument("a table")?)?))
        } else {
            Err(Error::unsupported(format!("{name}(..) outside TABLE(..)")))
        }
    }

    fn stage_options(&mut self, args: &[FunctionArg]) -> Result<Options> {
        let mut options = Options::default();
        for arg in args {
            let (Some(name), value) = named_argument(arg, "a stage")? else {
                return Err(invalid_argument(arg, "a stage"));
            };
            if name == "FILE_FORMAT" && matches!(value, Expr::Nested(_) | Expr::Tuple(_)) {
                return Err(Error::invalid("FILE_FORMAT => takes the name of a file format."));
            }
            options.insert(name, OptionValue::Text(self.name_or_text(value)?))?;
        }
        Ok(options)
    }

    /// An argument that names something, either as written or by a string.
    fn name_or_text(&mut self, expr: &Expr) -> Result<String> {
        match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => Ok(expr.to_string()),
            _ => match self.constant(expr)?.value {
                Value::Text(text) => Ok(text),
                _ => Err(Error::invalid(format!("[{}] must be a name or a string", brief(expr)))),
            },
        }
    }

    pub fn open_table(&mut self, table: Table) -> Result<BoundTable> {
        let snapshot = match table {
            Table::Stored(snapshot) => snapshot,
            Table::Rows(rows) => {
                self.typer
                    .fleeting
                    .set(Some("reads a directory or a history, whose changes are not tracked"));
                return Ok((self.rows(rows), Vec::new()));
            }
            Table::Source(source) => return self.source(source, None),
            Table::External(table, source) => return self.source(source, self.protection(table)?),
            Table::Changes(feed) => return self.changes(*feed),
            Table::View(view) => return Ok((self.view(&view)?, Vec::new())),
        };
        Ok((self.stored_table(snapshot)?.0, Vec::new()))
    }

    /// The rows as the table's policies give them, and each column's true value in those rows.
    pub(super) fn stored_table(&mut self, snapshot: TableSnapshot) -> Result<(BoundQuery, Vec<Scalar>)> {
        let (mut columns, mut outputs) = (Vec::new(), Vec::new());
        for column in &snapshot.schema.columns {
            let value = self.stored_column(column)?;
            columns.extend(value.as_column());
            outputs.push(Output { name: column.name.clone(), value });
        }
        let (table, ids) = (snapshot.table_id, snapshot.schema.columns.iter().map(|column| column.field_id));
        let ids: Vec<_> = ids.collect();
        let true_values: Vec<_> = outputs.iter().map(|output| output.value.clone()).collect();
        self.note_shortcuts(&snapshot, &true_values)?;
        let relation = Relation::Table { snapshot: Rc::new(snapshot), columns };
        Ok((self.protect(table, BoundQuery { relation, outputs }, &ids)?, true_values))
    }

    /// A new column of the statement, which has a table column's values.
    pub fn stored_column(&mut self, column: &Column) -> Result<Scalar> {
        let id = self.new_column();
        if column.sql_type.is_semi_structured() {
            self.typer.paths.offer(id);
        }
        let mut value = Scalar::column(id, column.sql_type, column.nullable);
        let collation = Collation::parse(column.collation.as_deref().unwrap_or_default())?;
        value.collation = collation.map(|collation| Arc::new(Collated { collation, is_explicit: false }));
        Ok(value)
    }

    fn source(&mut self, source: Arc<dyn RowSource>, protection: Option<Protection>) -> Result<BoundTable> {
        let described = source.columns();
        let (mut read, mut values) = (Vec::new(), BTreeMap::new());
        for (index, column) in described.iter().enumerate().filter(|(_, column)| column.expr.is_none()) {
            let id = self.new_column();
            if column.sql_type.is_semi_structured() {
                self.members.insert(id, BTreeMap::new());
            }
            read.push((id, index));
            values.insert(index, Scalar::column(id, column.sql_type, true));
        }
        let relation = Relation::Source { source: Arc::clone(&source), columns: read };
        let mut query = self.with_virtual_columns(relation, described, values)?;
        if let Some(protection) = protection {
            let record = query.outputs[0].value.clone();
            query = self.apply_policies(&protection, query, &Vec::from_iter(1..=described.len() as u32))?;
            // A virtual column without a mask of its own is computed from the masked record.
            if query.outputs[0].value != record {
                let values = query.outputs.into_iter().map(|output| output.value).enumerate();
                let values = values.filter(|(index, _)| {
                    described[*index].expr.is_none() || protection.masks(*index as u32 + 1)
                });
                query = self.with_virtual_columns(query.relation, described, values.collect())?;
            }
        }
        let mut is_hidden = described.iter().map(|column| column.hidden);
        let hidden = query.outputs.extract_if(.., |_| is_hidden.next() == Some(true)).collect();
        Ok((query, hidden))
    }

    /// Computes those of the columns that `values` lacks.
    fn with_virtual_columns(
        &mut self,
        mut relation: Relation,
        described: &[SourceColumn],
        mut values: BTreeMap<usize, Scalar>,
    ) -> Result<BoundQuery> {
        let output = |(&index, value): (&usize, &Scalar)| Output {
            name: described[index].name.clone(),
            value: value.clone(),
        };
        // Only `$1` is a position here.
        let mut inputs = values.iter().map(output);
        let mut scope = Scope::of_table(&[], inputs.next().into_iter().collect(), None)
            .with_hidden(&[], inputs.collect());
        for (index, column) in described.iter().enumerate() {
            let Some(expr) = column.expr.as_ref().filter(|_| !values.contains_key(&index)) else { continue };
            let value = self.column_expr(expr, &scope, "a virtual column")?;
            refuse([(value.has_subquery(), "a subquery in a virtual column")])?;
            let value = self.typer.assign(value, column.sql_type, &column.name)?;
            scope.aliases.push(output((&index, &value)));
            values.insert(index, value);
        }
        let mut outputs: Vec<_> = values.iter().map(output).collect();
        if described.iter().any(|column| column.expr.is_some()) {
            let mut stored = Vec::new();
            for Output { value, .. } in &mut outputs {
                let id = value.as_column().filter(|id| stored.iter().all(|(other, _)| other != id));
                let id = id.unwrap_or_else(|| self.new_column());
                stored.push((id, std::mem::replace(value, value.read_from(id))));
            }
            relation = relation.project(stored);
        }
        Ok(BoundQuery { relation, outputs })
    }

    /// `root`, marked as needed only for the first of `steps` if a source can make use of that.
    pub(super) fn narrow_to_member(&mut self, root: Scalar, steps: &[Scalar]) -> Scalar {
        let (Some(id), Some(Value::Text(key))) =
            (root.as_column(), steps.first().and_then(Scalar::as_literal))
        else {
            return root;
        };
        let unused = self.new_column();
        let Some(members) = self.members.get_mut(&id) else { return root };
        let sql_type = root.sql_type;
        Scalar::new(Op::Member(*members.entry(key.clone()).or_insert(unused)), vec![root], sql_type)
    }

    /// A call like `name(@stage, path, ..)`, in which only the path may differ from row to row.
    pub(super) fn path_function(
        &mut self,
        name: &str,
        args: &[FunctionArg],
        scope: &Scope,
    ) -> Result<Option<Scalar>> {
        let positional = args.iter().map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
            _ => None,
        });
        let exprs = positional.collect::<Option<Vec<_>>>().unwrap_or_default();
        let [stage, path, rest @ ..] = &exprs[..] else { return Ok(None) };
        let Ok(TypedValue { value: Value::Text(stage), .. }) = self.constant_argument(stage, scope) else {
            return Ok(None);
        };
        if !stage.starts_with('@') {
            return Ok(None);
        }
        self.refuse_in_column(name)?;
        let positional =
            rest.iter().map(|expr| self.constant_argument(expr, scope)).collect::<Result<_>>()?;
        let arguments = Arguments { positional, named: Vec::new() };
        let Some(function) =
            self.context.names.path_function(name, &StageLocation::parse(&stage)?, &arguments)?
        else {
            return Ok(None);
        };
        self.typer.fleeting.set(Some("asks about staged files, whose changes are not tracked"));
        // A URL expires, so no later statement may take it from the result cache.
        let label = format!("{name} {stage} {arguments:?} {:?}", self.context.now);
        let kernel = Kernel::new(label, Forms::Wide, move |args| {
            let results = args[0].as_string_view().iter().map(|path| path.map_or(Ok(None), &*function));
            Ok(Arc::new(results.collect::<Result<StringViewArray>>()?))
        });
        let path = self.expr(path, scope)?;
        Ok(Some(Scalar::new(Op::Kernel(kernel), vec![self.typer.text(path)?], SqlType::TEXT)))
    }

    /// As an argument, a bare `@stage` stands for its own text.
    pub(super) fn constant_argument(&mut self, expr: &Expr, scope: &Scope) -> Result<TypedValue> {
        if let Expr::Identifier(name) = expr
            && let Some(text) = stage_text(name)
        {
            return Ok(TypedValue::new(SqlType::TEXT, text));
        }
        // A list, as in `FILES => ('a', 'b')`.
        if let Expr::Tuple(items) = expr {
            let items = self.exprs(items, scope)?;
            return evaluate(&self.call("ARRAY_CONSTRUCT", items)?, expr);
        }
        evaluate(&self.expr(expr, scope)?, expr)
    }
}
