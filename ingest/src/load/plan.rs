//! A COPY statement, resolved and checked: everything about a load except its files.

use std::sync::Arc;

use moulin_engine::{StatementContext, TableProperties};
use moulin_formats::{Decoder, FileFormat, Shape, Target};
use moulin_sql::CopyInto;
use moulin_storage::{Column, ObjectId, ObjectKind, TableSchema};
use moulin_types::{Error, ErrorCode, Options, Result, TextFormats};
use xxhash_rust::xxh3::xxh3_64;

use super::Origin;
use super::options::{CopyOptions, MatchByName, OnError};
use super::projection::Projection;
use crate::stage::{Location, Stages};

pub struct LoadPlan {
    pub(super) origin: Origin,
    pub(super) schema: TableSchema,
    pub(super) format: FileFormat,
    pub(super) shape: Shape,
    /// `None` when the decoded columns are the table's, which is the fast path.
    pub(super) projection: Option<Projection>,
    pub(super) on_error: OnError,
    /// Differs between two plans that might judge one file differently.
    pub(super) recipe: u64,
    pub(crate) options: CopyOptions,
    table_id: ObjectId,
    table_name: String,
    location: Location,
    /// The table columns that the file fills, in the file's order.
    listed: Vec<usize>,
    session_formats: Arc<TextFormats>,
}

impl LoadPlan {
    /// FILES and PATTERN choose files, so they are the caller's to read. Blocks.
    pub fn compile(
        context: &StatementContext,
        stages: &Stages,
        copy: &CopyInto,
        origin: Origin,
    ) -> Result<Self> {
        let table = context.resolve(ObjectKind::Table, &copy.table)?;
        let TableProperties { columns, stage_file_format, stage_copy_options, .. } = table.definition()?;
        let location = stages.resolve(context, copy.location()?)?;
        let is_pipe = matches!(origin, Origin::Pipe(_));

        let mut given = copy.options.clone();
        given.take("PATTERN");
        if given.take("FILES").is_some() && is_pipe {
            return Err(refused_in_pipe("FILES"));
        }
        // A file format comes whole from one level, while copy options merge one by one.
        let format = context.take_file_format(&mut given, "FILE_FORMAT")?;
        let format = format.or_else(|| location.stage.file_format().cloned()).or(stage_file_format);
        let format = context.file_format(format.unwrap_or_default())?;
        if is_pipe {
            check_for_pipe(given.clone())?;
        }
        let inherited = stage_copy_options.overridden_by(location.stage.copy_options().clone());
        let mut options = CopyOptions::parse(inherited.overridden_by(given))?;
        // A pipe does not inherit what it could not ask for.
        options.force &= !is_pipe;
        let on_error = match options.on_error {
            None | Some(OnError::AbortStatement) if is_pipe => OnError::SkipFile(1),
            on_error => on_error.unwrap_or(OnError::AbortStatement),
        };

        let listed = listed_columns(&columns, copy)?;
        let mut shape = plain_shape(listed.iter().map(|&index| &columns[index]), options.match_by_name);
        let mut projection = None;
        if copy.transform.is_some() && options.match_by_name != MatchByName::None {
            return Err(Error::invalid("MATCH_BY_COLUMN_NAME is not supported with a COPY transform"));
        }
        if copy.transform.is_some() || !listed.iter().copied().eq(0..columns.len()) {
            let transform = copy.transform.as_ref();
            let compiled = context
                .bind(|bind| Projection::compile(&columns, &listed, transform, shape, &format, bind))?;
            (shape, projection) = (compiled.0, Some(compiled.1));
        }

        let exprs = copy.transform.iter().flat_map(|transform| &transform.exprs);
        let exprs: Vec<_> = exprs.map(ToString::to_string).collect();
        let recipe = format!("{:?}", (table.id, format.properties(), &options, &listed, exprs));
        let plan = Self {
            origin,
            schema: TableSchema { columns },
            format,
            shape,
            projection,
            on_error,
            recipe: xxh3_64(recipe.as_bytes()),
            options,
            table_id: table.id,
            table_name: table.name,
            location,
            listed,
            session_formats: context.formats().clone(),
        };
        // A format that cannot fill these columns is an error of the statement, even with no file to load.
        plan.decoder()?;
        Ok(plan)
    }

    pub fn table_id(&self) -> ObjectId {
        self.table_id
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub(super) fn decoder(&self) -> Result<Decoder> {
        Decoder::new(&self.format, &self.shape, &self.session_formats)
    }

    /// The table column that a decoded column fills. The fields of a transform fill none by themselves.
    pub(super) fn column_of_target(&self, target: usize) -> Option<usize> {
        self.listed.get(target).copied().filter(|_| !matches!(self.shape, Shape::Raw { .. }))
    }

    /// A column as load errors name it: `"T"["COL":4]`.
    pub(super) fn column_label(&self, column: usize) -> String {
        format!("\"{}\"[\"{}\":{}]", self.table_name, self.schema.columns[column].name, column + 1)
    }
}

fn check_for_pipe(given: Options) -> Result<()> {
    match CopyOptions::parse(given)? {
        CopyOptions { force: true, .. } => Err(refused_in_pipe("FORCE")),
        CopyOptions { return_failed_only: true, .. } => Err(refused_in_pipe("RETURN_FAILED_ONLY")),
        CopyOptions { on_error: Some(OnError::AbortStatement), .. } => {
            Err(refused_in_pipe("ON_ERROR = ABORT_STATEMENT"))
        }
        _ => Ok(()),
    }
}

fn refused_in_pipe(option: &str) -> Error {
    Error::compilation(ErrorCode::InvalidOption, format_args!("{option} is not allowed in a pipe's COPY"))
}

fn listed_columns(columns: &[Column], copy: &CopyInto) -> Result<Vec<usize>> {
    let mut listed = Vec::new();
    for name in &copy.columns {
        let Some(index) = columns.iter().position(|column| column.name == *name) else {
            return Err(Error::compilation(
                ErrorCode::InvalidIdentifier,
                format_args!("invalid identifier '{name}'"),
            ));
        };
        if listed.contains(&index) {
            return Err(Error::compilation(
                ErrorCode::DuplicateColumn,
                format_args!("duplicate column name '{name}'"),
            ));
        }
        listed.push(index);
    }
    if listed.is_empty() {
        listed.extend(0..columns.len());
    }
    match copy.transform.as_ref().map(|transform| transform.exprs.len()) {
        Some(count) if count != listed.len() => Err(Error::compilation(
            ErrorCode::InsertColumnCount,
            format_args!(
                "Insert value list does not match column list expecting {} but got {count}",
                listed.len()
            ),
        )),
        _ => Ok(listed),
    }
}

fn plain_shape<'a>(columns: impl Iterator<Item = &'a Column>, matching: MatchByName) -> Shape {
    let target = |column: &Column| Target {
        name: column.name.clone(),
        sql_type: column.sql_type,
        nullable: column.nullable,
    };
    let targets = columns.map(target).collect();
    match matching {
        MatchByName::None => Shape::Positional(targets),
        _ => Shape::ByName { targets, case_sensitive: matching == MatchByName::CaseSensitive },
    }
}
