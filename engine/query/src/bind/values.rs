//! VALUES, and the rows that an INSERT stores. Constant rows become one Arrow batch, not one
//! expression for each cell.

use moulin_sql::ast;
use moulin_types::{ColumnBuilder, Error, ErrorCode, Result, ResultColumn, Rows, SqlType};

use super::query::is_keyword;
use super::{Binder, BoundQuery, Output, Scope, refuse};
use crate::tree::{Op, Relation, Scalar};
use crate::{ColumnSource, TargetColumn, lower};

impl Binder<'_> {
    pub(super) fn values(&mut self, values: &ast::Values) -> Result<BoundQuery> {
        let columns =
            self.cells(values, |binder, _, expr| binder.row_expr(expr, &Scope::default(), "VALUES"))?;
        let columns = columns.into_iter().map(|cells| self.typer.unify(cells)).collect::<Result<_>>()?;
        self.tabulate(columns)
    }

    /// Binds every cell, and returns them column by column.
    fn cells(
        &mut self,
        values: &ast::Values,
        mut bind: impl FnMut(&mut Self, usize, &ast::Expr) -> Result<Scalar>,
    ) -> Result<Vec<Vec<Scalar>>> {
        let ast::Values { explicit_row, value_keyword, rows } = values;
        let width = rows.first().map_or(0, |row| row.content.len());
        refuse([
            (*explicit_row, "VALUES ROW"),
            (*value_keyword, "VALUE"),
            (width == 0, "VALUES with no columns"),
        ])?;
        let mut columns = vec![Vec::new(); width];
        for row in rows {
            check_width(width, row.content.len())?;
            for (index, expr) in row.content.iter().enumerate() {
                columns[index].push(bind(self, index, expr)?);
            }
        }
        Ok(columns)
    }

    /// The table of these columns, whose cells each have their column's type.
    fn tabulate(&mut self, columns: Vec<Vec<Scalar>>) -> Result<BoundQuery> {
        let row_count = columns[0].len();
        let names: Vec<_> = (1..=columns.len()).map(|position| format!("COLUMN{position}")).collect();
        if !columns.iter().flatten().all(|cell| cell.reads_no_row() && cell.collation.is_none()) {
            let row = |index: usize| {
                let cells = names.iter().zip(&columns);
                let outputs =
                    cells.map(|(name, cells)| Output { name: name.clone(), value: cells[index].clone() });
                self.project(BoundQuery { relation: Relation::Unit, outputs: outputs.collect() }, Vec::new())
            };
            let rows = (0..row_count).map(row).collect::<Result<_>>()?;
            return self.union_all(rows);
        }
        if self.is_derivation && columns.iter().flatten().any(Scalar::is_volatile) {
            self.typer.fleeting.set(Some("has VALUES that can be new each time"));
        }
        let (mut described, mut arrays) = (Vec::new(), Vec::new());
        for (name, cells) in names.iter().zip(&columns) {
            let sql_type = cells[0].sql_type;
            let mut builder = ColumnBuilder::new(sql_type, &self.typer.formats, row_count);
            for cell in cells {
                builder.append_value(&lower::constant(cell)?);
            }
            arrays.push(builder.finish());
            described.push(ResultColumn { name: name.clone(), sql_type, nullable: true });
        }
        let batch = Rows::batch_of(names.iter().map(String::as_str), arrays, row_count)?;
        Ok(self.rows(Rows { columns: described, batch }))
    }

    pub(super) fn rows(&mut self, rows: Rows) -> BoundQuery {
        let (mut columns, mut outputs) = (Vec::new(), Vec::new());
        for ResultColumn { name, sql_type, nullable } in rows.columns {
            let id = self.new_column();
            columns.push((id, sql_type));
            outputs.push(Output { name, value: Scalar::column(id, sql_type, nullable) });
        }
        BoundQuery { relation: Relation::Rows { batch: rows.batch, columns }, outputs }
    }

    /// The rows that an INSERT of `query` stores, with one output for each target.
    pub fn insert(&mut self, query: &ast::Query, targets: &[TargetColumn]) -> Result<BoundQuery> {
        let width = targets.iter().filter(|target| target.source != ColumnSource::Default).count();
        let source = match plain_values(query) {
            // Each cell is cast straight to its column's type, so rows need not agree with each other.
            Some(values) => {
                check_width(width, values.rows.first().map_or(0, |row| row.content.len()))?;
                let columns = self.cells(values, |binder, index, expr| {
                    let target = targets.iter().find(|target| target.source == ColumnSource::Query(index));
                    let target = target.ok_or_else(|| Error::internal("an inserted value has no column"))?;
                    let value = if is_keyword(expr, "DEFAULT") {
                        binder.default_of(target)?
                    } else {
                        binder.row_expr(expr, &Scope::default(), "VALUES")?
                    };
                    binder.typer.assign(value, target.sql_type, &target.name)
                })?;
                self.tabulate(columns)?
            }
            None => self.query(query, None)?,
        };
        check_width(width, source.outputs.len())?;
        let mut outputs = Vec::new();
        for target in targets {
            let value = match target.source {
                ColumnSource::Query(index) => source.outputs[index].value.clone(),
                ColumnSource::Default => self.default_of(target)?,
            };
            let value = self.typer.assign(value, target.sql_type, &target.name)?;
            let value = if target.nullable { value } else { refuse_nulls(value, &target.name) };
            outputs.push(Output { name: target.name.clone(), value });
        }
        self.project(BoundQuery { relation: source.relation, outputs }, Vec::new())
    }

    pub(super) fn default_of(&mut self, target: &TargetColumn) -> Result<Scalar> {
        match &target.default {
            Some(default) => self.row_expr(default, &Scope::default(), "DEFAULT"),
            None => Ok(Scalar::null(SqlType::Null)),
        }
    }
}

fn plain_values(query: &ast::Query) -> Option<&ast::Values> {
    match query {
        ast::Query {
            with: None,
            body,
            order_by: None,
            limit_clause: None,
            fetch: None,
            locks,
            for_clause: None,
            settings: None,
            format_clause: None,
            pipe_operators,
        } if locks.is_empty() && pipe_operators.is_empty() => match body.as_ref() {
            ast::SetExpr::Values(values) => Some(values),
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn check_width(expected: usize, actual: usize) -> Result<()> {
    if expected == actual {
        return Ok(());
    }
    let message =
        format!("Insert value list does not match column list expecting {expected} but got {actual}");
    Err(Error::compilation(ErrorCode::InsertColumnCount, message))
}

fn refuse_nulls(value: Scalar, column: &str) -> Scalar {
    let check = crate::functions::checks::not_null(column);
    let sql_type = value.sql_type;
    Scalar::new(Op::Kernel(check), vec![value], sql_type)
}
