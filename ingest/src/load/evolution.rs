//! Schema evolution: a load adds the columns that its records bring, and drops NOT NULL from those they lack.
//!
//! A load first runs against the table as it is, which costs nothing while the records fit. If they do not,
//! that pass has found the change, and the load runs again with it. The change commits with the rows.

use std::collections::{BTreeSet, HashSet};

use moulin_formats::Decoded;
use moulin_formats::infer::{Fit, Inference};
use moulin_types::{Error, ErrorCode, Result, SqlType};

use super::options::MatchByName;
use super::recipe::last_field_id;
use super::table::{Destination, TablePlan};

/// The most columns that one file, or one batch of records, may add.
const NEW_COLUMNS_MAX: usize = 100;
/// Records whose keys are data, such as ids, must not widen a table for ever.
const COLUMNS_MAX: usize = 2000;

/// How some records differ from their table.
#[derive(Default)]
pub(super) struct Drift {
    /// Of the blocks that hold a field which is no column.
    fields: Option<Box<Inference>>,
    /// The field ids of NOT NULL columns that some record lacks.
    absent: BTreeSet<u32>,
}

impl Drift {
    pub fn is_empty(&self) -> bool {
        self.fields.is_none() && self.absent.is_empty()
    }

    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.absent.extend(later.absent);
        match (&mut self.fields, later.fields) {
            (Some(fields), Some(later)) => fields.merge(*later)?,
            (fields, later) => *fields = fields.take().or(later),
        }
        Ok(())
    }
}

impl TablePlan {
    /// `infer` shows the decoded records to an inference. It is called only if they hold a new field.
    pub(super) fn drift(
        &self,
        decoded: &Decoded,
        infer: impl FnOnce(&mut Inference) -> Result<()>,
    ) -> Result<Drift> {
        let mut drift = Drift::default();
        if !self.evolves() {
            return Ok(drift);
        }
        let absent = decoded.missing.iter().filter_map(|&target| self.column_of_target(target));
        drift.absent.extend(absent.map(|column| self.table.columns()[column].field_id));
        if !decoded.unmatched.is_empty() {
            let known = self.known_names();
            if decoded.unmatched.iter().any(|name| !known.contains(&self.column_name(name))) {
                let mut fields = Inference::new(self.format(), self.ignores_case(), &self.text_formats);
                infer(&mut fields)?;
                drift.fields = Some(Box::new(fields));
            }
        }
        Ok(drift)
    }

    /// Fails if the table cannot take the new columns of one file or one batch of records.
    pub(super) fn check_drift(&self, drift: &Drift) -> Result<()> {
        let added = self.new_columns(drift).len();
        if added <= NEW_COLUMNS_MAX.min(COLUMNS_MAX.saturating_sub(self.table.columns().len())) {
            return Ok(());
        }
        let message = format!(
            "This data has {added} new fields, and schema evolution adds at most {NEW_COLUMNS_MAX} columns at a \
             time, up to {COLUMNS_MAX} in all. Add them with ALTER TABLE, or load into a VARIANT column."
        );
        Err(Error::new(ErrorCode::LimitExceeded, message))
    }

    /// Runs `pass` with this plan, and then with evolved ones until it finds nothing more to change.
    pub(super) fn until_settled<T>(&self, mut pass: impl FnMut(&Self) -> Result<(T, Drift)>) -> Result<T> {
        let (mut added, mut relaxed, mut evolved) = (Vec::new(), Vec::new(), None);
        loop {
            let plan = evolved.as_ref().unwrap_or(self);
            let (result, drift) = pass(plan)?;
            let new = plan.new_columns(&drift);
            if new.is_empty() && drift.absent.is_empty() {
                return Ok(result);
            }
            drop(result);
            added.extend(new);
            relaxed.extend(drift.absent);
            evolved = Some(self.evolved(&added, &relaxed)?);
        }
    }

    fn evolved(&self, added: &[(String, SqlType)], relaxed: &[u32]) -> Result<Self> {
        let evolution =
            self.context.store().read(|reader| reader.plan_evolution(self.table.id, added, relaxed))?;
        let table = Destination { evolution, ..self.table.clone() };
        // A rival may have added columns since this plan was made.
        let mut recipe = self.recipe.extended(table.columns(), |column| {
            !self.recipe.has_column_list || added.iter().any(|(name, _)| *name == column.name)
        });
        recipe.last_field_id = recipe.last_field_id.max(last_field_id(table.columns()));
        Self::new(&self.context, table, recipe)
    }

    fn new_columns(&self, drift: &Drift) -> Vec<(String, SqlType)> {
        let Some(fields) = &drift.fields else { return Vec::new() };
        let mut known = self.known_names();
        // A field that has held only nulls waits for a value to give it a type.
        let typed = fields.columns(Fit::Roomy).into_iter().filter(|field| field.sql_type != SqlType::Null);
        let named = typed.map(|field| (self.column_name(&field.name), field.sql_type));
        named.filter(|(name, _)| known.insert(name.clone())).collect()
    }

    /// The names that make no new column. The empty one is what a trailing delimiter leaves in a header.
    fn known_names(&self) -> HashSet<String> {
        let columns = self.table.columns().iter().map(|column| &column.name);
        let names = columns.chain(self.recipe.fills.iter().map(|fill| &fill.name));
        names.map(|name| self.column_name(name)).chain([String::new()]).collect()
    }

    fn column_name(&self, field: &str) -> String {
        if self.ignores_case() { field.to_uppercase() } else { field.to_owned() }
    }

    fn ignores_case(&self) -> bool {
        self.recipe.match_by_name == MatchByName::CaseInsensitive
    }
}
