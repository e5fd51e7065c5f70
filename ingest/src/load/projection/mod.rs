//! From decoded fields to table rows, for a load with a transform, a column list or metadata columns.
//!
//! A row that fails here is a bad record like any other, and the rows around it are unaffected.

mod members;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{filter_record_batch, is_null};
use moulin_formats::{Decoded, FileFormat, Shape, Target};
use moulin_query::{BindContext, Checks, RowTransform};
use moulin_sql::{ast, parse_expr, parse_select_list};
use moulin_storage::Column;
use moulin_types::form::to_form;
use moulin_types::{ColumnBuilder, Error, ErrorCode, Form, Result, Rows, SqlType, TextFormats};

use super::metadata::{Metadata, Provenance, field_number};
use super::options::MatchByName;
use super::recipe::Recipe;
use members::{Members, input_name};

/// Holds any field of delimited text.
const FIELD_TYPE: SqlType = SqlType::Varchar { length: SqlType::VARCHAR_LENGTH_MAX };

/// What to decode, and how that becomes the table's columns.
pub(super) struct Wiring {
    pub shape: Shape,
    pub target_columns: Vec<Option<usize>>,
    /// `None` when the decoded columns are the table's.
    pub projection: Option<Projection>,
}

pub(super) struct Projection {
    columns: Vec<(Column, Source)>,
    /// The inputs that follow the decoded ones.
    metadata: Vec<Metadata>,
    field_formats: TextFormats,
    checks: Checks,
}

/// Where a table column gets its values.
enum Source {
    /// An input that already has the column's type.
    Input(usize),
    /// The same, with the column's default where it is NULL.
    InputOr(usize, Expression),
    /// A bare `$n` of a CSV file, which is read under the file format's options as in a plain load.
    Field(usize),
    Computed(Expression),
    Null,
}

struct Expression {
    compiled: RowTransform,
    inputs: Vec<usize>,
}

/// A row of the decoded batch that does not fit a column of the table.
pub(super) struct RowFault {
    pub row: usize,
    pub column: usize,
    pub error: Error,
}

/// Binds expressions, and gives an input to each metadata column that they read.
struct Inputs<'a> {
    context: &'a BindContext<'a>,
    alias: Option<&'a str>,
    has_record_metadata: bool,
    /// The decoded columns that expressions may read.
    fields: Vec<(String, SqlType)>,
    decoded_count: usize,
    metadata: Vec<Metadata>,
}

impl Wiring {
    pub fn new(
        table: &[Column],
        recipe: &Recipe,
        format: &FileFormat,
        context: &BindContext,
    ) -> Result<Self> {
        let places: Vec<_> = recipe.fills.iter().map(|fill| recipe.place_of(fill, table)).collect();
        let alias = recipe.transform.as_ref().and_then(|(_, alias)| alias.as_deref());
        let mut inputs = Inputs {
            context,
            alias,
            has_record_metadata: recipe.has_record_metadata,
            fields: Vec::new(),
            decoded_count: 0,
            metadata: Vec::new(),
        };
        let mut sources: Vec<Option<Source>> = table.iter().map(|_| None).collect();
        let (shape, target_columns) = match &recipe.transform {
            None => (wire_plainly(table, recipe, &places, &mut inputs, &mut sources)?, places),
            Some((text, _)) => {
                let filled = places.iter().zip(parse_select_list(text)?);
                let exprs: Vec<_> = filled.filter_map(|(place, expr)| Some(((*place)?, expr))).collect();
                match format.has_members().then(|| Members::of(&exprs, table, alias)).flatten() {
                    Some(members) => {
                        wire_members(table, &exprs, &members, &mut inputs, &mut sources)?;
                        (Shape::Members(members.targets), members.target_columns)
                    }
                    None => (wire_transform(table, exprs, format, &mut inputs, &mut sources)?, Vec::new()),
                }
            }
        };
        for (column, kind) in &recipe.included {
            if let Some(place) = recipe.place_of(column, table) {
                let expr = ast::Expr::Identifier(kind.name().into());
                sources[place] = Some(Source::Computed(inputs.bind(&expr, &table[place])?));
            }
        }

        let is_itself = |(place, source): (usize, &Option<Source>)| matches!(source, Some(Source::Input(input)) if *input == place);
        if inputs.decoded_count == table.len()
            && sources.iter().enumerate().all(is_itself)
            && !Checks::any_in(table)
        {
            return Ok(Self { shape, target_columns, projection: None });
        }
        let mut columns = Vec::with_capacity(table.len());
        for (column, source) in table.iter().zip(sources) {
            let source = match source {
                Some(source) => source,
                None => inputs.default_of(column)?.map_or(Source::Null, Source::Computed),
            };
            columns.push((column.clone(), source));
        }
        let field_formats = format.text_formats(&context.formats);
        let checks = Checks::compile(table, context)?;
        let projection = Some(Projection { columns, metadata: inputs.metadata, field_formats, checks });
        Ok(Self { shape, target_columns, projection })
    }
}

/// Without a transform, the decoder gives the columns their types. A dropped column's field is passed over.
fn wire_plainly(
    table: &[Column],
    recipe: &Recipe,
    places: &[Option<usize>],
    inputs: &mut Inputs,
    sources: &mut [Option<Source>],
) -> Result<Shape> {
    let by_name = recipe.match_by_name != MatchByName::None;
    let mut targets = Vec::with_capacity(places.len());
    for (input, (fill, place)) in recipe.fills.iter().zip(places).enumerate() {
        let mut target = Target { name: fill.name.clone(), sql_type: FIELD_TYPE, nullable: true };
        if let Some(place) = *place {
            let column = &table[place];
            let default = if by_name && column.has_sequence() { inputs.default_of(column)? } else { None };
            (target.sql_type, target.nullable) = (column.sql_type, column.nullable || default.is_some());
            sources[place] =
                Some(default.map_or(Source::Input(input), |value| Source::InputOr(input, value)));
        }
        targets.push(target);
    }
    inputs.decoded_count = targets.len();
    let case_sensitive = recipe.match_by_name == MatchByName::CaseSensitive;
    Ok(if by_name { Shape::ByName { targets, case_sensitive } } else { Shape::Positional(targets) })
}

/// Each expression comes with the column that it fills.
fn wire_transform(
    table: &[Column],
    exprs: Vec<(usize, ast::Expr)>,
    format: &FileFormat,
    inputs: &mut Inputs,
    sources: &mut [Option<Source>],
) -> Result<Shape> {
    let (places, exprs): (Vec<_>, Vec<_>) = exprs.into_iter().unzip();
    let names = RowTransform::referenced_inputs(&exprs);
    let mut fields: Vec<_> = names.iter().filter_map(|name| field_number(name)).collect();
    fields.sort_unstable();
    let field_type = if format.is_csv() { FIELD_TYPE } else { SqlType::Variant };
    inputs.fields = fields.iter().map(|field| (format!("${field}"), field_type)).collect();
    inputs.decoded_count = fields.len();
    for (place, expr) in places.into_iter().zip(&exprs) {
        let bare = bare_field(expr, inputs.alias).filter(|_| format.is_csv());
        sources[place] = Some(match bare.and_then(|field| fields.binary_search(&field).ok()) {
            Some(input) => Source::Field(input),
            None => Source::Computed(inputs.bind(expr, &table[place])?),
        });
    }
    Ok(Shape::Raw { fields })
}

fn wire_members(
    table: &[Column],
    exprs: &[(usize, ast::Expr)],
    members: &Members,
    inputs: &mut Inputs,
    sources: &mut [Option<Source>],
) -> Result<()> {
    inputs.fields = members.targets.iter().map(|target| (input_name(target), target.sql_type)).collect();
    inputs.decoded_count = members.targets.len();
    for (&(place, _), expr) in exprs.iter().zip(&members.exprs) {
        sources[place] = Some(match members.target_for(place, &table[place]) {
            Some(input) => Source::Input(input),
            None => Source::Computed(inputs.bind(expr, &table[place])?),
        });
    }
    Ok(())
}

/// The `n`, if the expression is `$n` or `alias.$n` and no more.
fn bare_field(expr: &ast::Expr, alias: Option<&str>) -> Option<usize> {
    match expr {
        ast::Expr::Identifier(name) => field_number(&name.value),
        ast::Expr::CompoundIdentifier(parts) => match &parts[..] {
            [qualifier, name] if alias == Some(&moulin_sql::fold(qualifier)) => field_number(&name.value),
            _ => None,
        },
        _ => None,
    }
}

impl Inputs<'_> {
    fn bind(&mut self, expr: &ast::Expr, column: &Column) -> Result<Expression> {
        let (mut inputs, mut typed) = (Vec::new(), Vec::new());
        for name in RowTransform::referenced_inputs(std::slice::from_ref(expr)) {
            if let Some((input, sql_type)) = self.find(&name) {
                inputs.push(input);
                typed.push((name, sql_type));
            }
        }
        let compiled = RowTransform::for_column(expr, &typed, self.alias, column, self.context)?;
        Ok(Expression { compiled, inputs })
    }

    fn default_of(&mut self, column: &Column) -> Result<Option<Expression>> {
        column.default.as_ref().map(|text| self.bind(&parse_expr(text)?, column)).transpose()
    }

    fn find(&mut self, name: &str) -> Option<(usize, SqlType)> {
        if let Some(input) = self.fields.iter().position(|(field, _)| field == name) {
            return Some((input, self.fields[input].1));
        }
        let of_record = Some(Metadata::Record).filter(|kind| self.has_record_metadata && kind.name() == name);
        let kind = Metadata::named(name).or(of_record)?;
        let place = self.metadata.iter().position(|used| *used == kind).unwrap_or_else(|| {
            self.metadata.push(kind);
            self.metadata.len() - 1
        });
        Some((self.decoded_count + place, kind.sql_type()))
    }
}

impl Projection {
    pub fn uses(&self, wanted: Metadata) -> bool {
        self.metadata.contains(&wanted)
    }

    /// The rows that fit, and the first fault of each other row, in order.
    pub fn apply(&self, decoded: &Decoded, from: Provenance) -> Result<(RecordBatch, Vec<RowFault>)> {
        let rows = decoded.batch.num_rows();
        let mut inputs = decoded.batch.columns().to_vec();
        for &kind in &self.metadata {
            inputs.push(from.array(kind, decoded)?);
        }
        let (mut arrays, mut faults, mut fits) = (Vec::new(), Vec::new(), vec![true; rows]);
        for (place, (column, source)) in self.columns.iter().enumerate() {
            let mut reject = |row: usize, error: &dyn Fn() -> Error| {
                if std::mem::replace(&mut fits[row], false) {
                    faults.push(RowFault { row, column: place, error: error() });
                }
            };
            let array = self.fill(column.sql_type, source, &inputs, rows, &mut reject)?;
            if !column.nullable && array.null_count() > 0 {
                let error = || Error::new(ErrorCode::NullInNotNull, "NULL result in a non-nullable column");
                (0..rows).filter(|&row| array.is_null(row)).for_each(|row| reject(row, &error));
            }
            arrays.push(array);
        }
        let batch =
            Rows::batch_of(self.columns.iter().map(|(column, _)| column.name.as_str()), arrays, rows)?;
        self.checks.sift(&batch, &mut |row, column, error| {
            if std::mem::replace(&mut fits[row], false) {
                faults.push(RowFault { row, column, error: error.clone() });
            }
        })?;
        if faults.is_empty() {
            return Ok((batch, faults));
        }
        faults.sort_unstable_by_key(|fault| fault.row);
        Ok((filter_record_batch(&batch, &BooleanArray::from(fits))?, faults))
    }

    /// One column, with NULL in the rows that it rejects.
    fn fill(
        &self,
        sql_type: SqlType,
        source: &Source,
        inputs: &[ArrayRef],
        rows: usize,
        reject: &mut dyn FnMut(usize, &dyn Fn() -> Error),
    ) -> Result<ArrayRef> {
        let mut evaluate = |expression: &Expression| {
            let arrays = expression.inputs.iter().map(|&input| Arc::clone(&inputs[input]));
            let batch = Rows::batch_of(std::iter::repeat(""), arrays.collect(), rows)?;
            expression.compiled.evaluate_sifting(&batch, &mut |row, error| reject(row, &|| error.clone()))
        };
        Ok(match source {
            Source::Input(input) => Arc::clone(&inputs[*input]),
            Source::InputOr(input, _) if inputs[*input].null_count() == 0 => Arc::clone(&inputs[*input]),
            Source::InputOr(input, default) => {
                let (given, default) = (&inputs[*input], evaluate(default)?);
                let form = Form::of(given.data_type()).max(Form::of(default.data_type()));
                zip(&is_null(given)?, &to_form(sql_type, &default, form)?, &to_form(sql_type, given, form)?)?
            }
            Source::Computed(expression) => evaluate(expression)?,
            Source::Null => new_null_array(&sql_type.arrow_type(Form::Narrow), rows),
            Source::Field(input) => {
                let mut builder = ColumnBuilder::new(sql_type, &self.field_formats, rows);
                for (row, text) in inputs[*input].as_string_view().iter().enumerate() {
                    let Some(text) = text else {
                        builder.append_null();
                        continue;
                    };
                    if let Err(fault) = builder.append_str(text) {
                        builder.append_null();
                        reject(row, &|| fault.error(sql_type, text.as_bytes()));
                    }
                }
                builder.finish()
            }
        })
    }
}
