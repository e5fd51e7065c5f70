//! A COPY statement from files, resolved and checked: everything about a load except which files.

use moulin_engine::{Privilege, StatementContext};
use moulin_sql::{CopyInto, StageRef};
use moulin_storage::ObjectId;
use moulin_storage::ledger::Scope;
use moulin_types::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::Origin;
use super::options::{CopyOptions, OnError, OnFileChange, Validation, refused_in_pipe};
use super::recipe::Recipe;
use super::table::{Destination, TablePlan};
use crate::stage::{Location, Stages};

pub struct LoadPlan {
    pub(super) origin: Origin,
    pub(super) table: TablePlan,
    pub(super) on_error: OnError,
    pub(super) on_file_change: OnFileChange,
    /// Differs between two plans that might judge one file differently.
    pub(super) recipe: u64,
    pub(crate) options: CopyOptions,
    pub(crate) validation: Option<Validation>,
    /// What the statement's open transaction has done to the table's ledger.
    pub(super) own_heads: moulin_storage::ledger::UncommittedHeads,
    location: Location,
}

impl LoadPlan {
    /// FILES and PATTERN choose files, so they are the caller's to read. Blocks.
    pub fn compile(
        context: &StatementContext,
        stages: &Stages,
        copy: &CopyInto,
        origin: Origin,
    ) -> Result<Self> {
        let (table, defaults) = Destination::of_copy(context, copy)?;
        let mut given = copy.options.clone();
        let is_pipe = matches!(origin, Origin::Pipe(_));
        // A pipe's text is shown to others, and would show the URL's credentials.
        if is_pipe && matches!(copy.location()?.stage, StageRef::Url(_)) {
            return Err(refused_in_pipe("A URL in place of a stage"));
        }
        let location = stages.resolve_with(context, Privilege::Read, copy.location()?, &mut given)?;

        given.take("PATTERN");
        if given.take("FILES").is_some() && is_pipe {
            return Err(refused_in_pipe("FILES"));
        }
        // A file format comes whole from one level, while copy options merge one by one.
        let format = context.take_file_format(&mut given, "FILE_FORMAT")?;
        let format = format.or_else(|| location.stage.file_format().cloned()).or(defaults.file_format);
        let validation = if is_pipe { None } else { Validation::take(&mut given)? };
        let inherited = [defaults.copy_options, location.stage.copy_options().clone()];
        let mut options = CopyOptions::merge(inherited, given, is_pipe)?;
        options.force |= validation == Some(Validation::AllErrors);
        if options.purge && validation.is_none() {
            context.store().read(|reader| location.stage.require(context, reader, Privilege::Write))?;
        }
        let (on_error, on_file_change) = match (is_pipe, validation) {
            (true, _) => (options.on_error.unwrap_or(OnError::SkipFile(1)), OnFileChange::Fail),
            (_, Some(_)) => (OnError::Continue, OnFileChange::Append),
            (_, None) => (options.on_error.unwrap_or(OnError::AbortStatement), OnFileChange::Append),
        };
        let on_file_change = options.on_file_change.unwrap_or(on_file_change);
        let on_file_change = match on_file_change {
            OnFileChange::Replace if validation.is_some() => OnFileChange::Append,
            OnFileChange::Replace if context.transaction_start().is_some() => {
                return Err(Error::unsupported("ON_FILE_CHANGE = REPLACE within a transaction"));
            }
            rule => rule,
        };

        let recipe = Recipe::new(context, copy, table.columns(), format.unwrap_or_default(), &options)?;
        let table = TablePlan::new(context, table, recipe)?;
        let own_heads = context.own_heads(table.table_id())?;
        let plan = Self {
            origin,
            table,
            on_error,
            on_file_change,
            recipe: 0,
            options,
            validation,
            own_heads,
            location,
        };
        plan.on_file_change(None)
    }

    /// Applies a pipe's own ON_FILE_CHANGE, if it has one.
    pub fn on_file_change(mut self, rule: Option<OnFileChange>) -> Result<Self> {
        self.on_file_change = rule.unwrap_or(self.on_file_change);
        if self.on_file_change == OnFileChange::Replace {
            self.table.require(Privilege::Delete)?;
        }
        self.recipe = self.fingerprint();
        Ok(self)
    }

    fn fingerprint(&self) -> u64 {
        let TablePlan { table, recipe, .. } = &self.table;
        let types: Vec<_> = table.columns().iter().map(|column| (column.sql_type, column.nullable)).collect();
        let judged_by = (table.id, table.evolves, types, recipe, self.on_error, self.on_file_change);
        xxh3_64(format!("{judged_by:?}").as_bytes())
    }

    /// Whose heads its loads heed, the table's first.
    pub(super) fn scopes(&self) -> Vec<Scope> {
        let table = Scope::Table(self.table_id());
        match &self.origin {
            Origin::Copy => vec![table],
            Origin::Pipe(pipe) => vec![table, Scope::Pipe(pipe.key)],
        }
    }

    pub fn table_id(&self) -> ObjectId {
        self.table.table_id()
    }

    pub fn location(&self) -> &Location {
        &self.location
    }
}
