//! Defining a clustering key, and keeping it whole as its table changes.

use moulin_query::{check_key, key_inputs};
use moulin_storage::layout::Layout;
use moulin_storage::{Column, Object, ObjectId, Reader, Transaction};
use moulin_types::{Error, Result, TextFormats, quote_identifier};

use crate::policy::Hidden;
use crate::{StatementContext, TableProperties};

/// A clustering key as a statement gives it. It keeps the meaning that it has in that statement's session.
#[derive(Clone)]
pub(crate) struct NewKey {
    text: String,
    formats: Option<TextFormats>,
}

impl NewKey {
    pub fn new(context: &StatementContext, text: String) -> Self {
        let formats = context.formats();
        Self { text, formats: (formats != TextFormats::standard()).then(|| TextFormats::clone(formats)) }
    }

    pub fn check(&self, columns: &[Column]) -> Result<()> {
        check_key(Layout { key_formats: self.formats.clone(), ..Layout::default() }.key(&self.text), columns)
    }
}

impl TableProperties {
    /// As SHOW has it.
    pub(crate) fn clustering_key(&self) -> Option<String> {
        self.cluster_by.as_ref().map(|parts| format!("LINEAR({parts})"))
    }

    pub(crate) fn reclusters(&self) -> bool {
        self.cluster_by.is_some() && !self.layout.is_recluster_suspended
    }

    /// Any other key than the present one resumes reclustering.
    pub(crate) fn set_clustering_key(&mut self, key: Option<NewKey>) {
        let (text, formats) = key.map_or((None, None), |key| (Some(key.text), key.formats));
        self.layout.is_recluster_suspended &= text == self.cluster_by;
        (self.cluster_by, self.layout.key_formats) = (text, formats);
    }
}

pub(crate) fn not_clustered(table: &Object) -> Error {
    Error::invalid(format!("Table '{}' is not clustered. Give it a key with CLUSTER BY.", table.name))
}

/// Joins a commit that changes a table from `old` to `new`, which will have these columns.
pub(crate) fn check_change(
    (old, new): (&TableProperties, &TableProperties),
    columns: &[Column],
    hidden: &Hidden,
) -> Result<()> {
    let Some(text) = &new.cluster_by else { return Ok(()) };
    for input in key_inputs(text, &old.columns)? {
        let verb = match columns.iter().find(|column| column.field_id == input.field_id) {
            None => "drop",
            Some(column) if column.name != input.name => "rename",
            Some(_) => continue,
        };
        let name = input.name;
        return Err(Error::invalid(format!(
            "Cannot {verb} column '{name}' which belongs to a clustering key"
        )));
    }
    let is_new = old.cluster_by != new.cluster_by || old.layout.key_formats != new.layout.key_formats;
    if is_new || (new.reclusters() && !old.reclusters()) {
        check_sorts_no_secret(text, columns, hidden)
    } else {
        Ok(())
    }
}

/// The order of the rows would tell of the values that a mask hides.
fn check_sorts_no_secret(key: &str, columns: &[Column], hidden: &Hidden) -> Result<()> {
    match key_inputs(key, columns)?.iter().find(|input| hidden.columns.contains(&input.field_id)) {
        None => Ok(()),
        Some(masked) => Err(Error::invalid(format!(
            "A table cannot be clustered by column {} by a role from which a policy hides its values.",
            quote_identifier(&masked.name)
        ))),
    }
}

/// For ALTER TABLE .. RECLUSTER. It blocks.
pub(crate) fn check_may_recluster(context: &StatementContext, reader: &Reader, table: &Object) -> Result<()> {
    let TableProperties { columns, cluster_by, .. } = table.definition()?;
    let key = cluster_by.ok_or_else(|| not_clustered(table))?;
    check_sorts_no_secret(&key, &columns, &context.hidden_in(reader, table.id)?)
}

/// As in Snowflake, a clone does not by itself rewrite the partitions that it shares.
pub(crate) fn suspend_in_clone(tx: &Transaction, clone: ObjectId) -> Result<()> {
    let Some(mut clone) = tx.object(clone)? else { return Ok(()) };
    let mut properties: TableProperties = clone.definition()?;
    if !properties.reclusters() {
        return Ok(());
    }
    properties.layout.is_recluster_suspended = true;
    clone.set_definition(&properties)?;
    tx.update_object(&clone)
}
