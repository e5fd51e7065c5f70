//! The columns that a query gave when its table was created. Rows are stored by position and cast to the table's types,
//! so a query that has come to give other columns would fill the wrong ones, or lose digits, without an error.

use moulin_query::Derivation;
use moulin_storage::ObjectKind;
use moulin_types::{Error, ErrorCode, Result, ResultColumn, SqlType, quote_identifier};
use serde::{Deserialize, Serialize};

use super::Recipe;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct QueryColumn {
    name: String,
    sql_type: SqlType,
    collation: Option<String>,
}

impl QueryColumn {
    pub fn all_of(query: &Derivation) -> Vec<Self> {
        let column = |(ResultColumn { name, sql_type, .. }, collation): (&ResultColumn, &Option<String>)| {
            Self { name: name.clone(), sql_type: *sql_type, collation: collation.clone() }
        };
        query.columns().iter().zip(query.collations()).map(column).collect()
    }

    /// Whether each of the other's values either stays what it is in this column, or is refused as too large.
    fn holds(&self, other: &Self) -> bool {
        use SqlType::{Binary, Number, Time, Timestamp, Varchar};
        let keeps_values = match (self.sql_type, other.sql_type) {
            (Number { scale: own, .. }, Number { scale, .. }) => own == scale,
            (Varchar { .. }, Varchar { .. }) | (Binary { .. }, Binary { .. }) => true,
            (Time { scale: own }, Time { scale }) => own >= scale,
            (Timestamp { kind: own_kind, scale: own }, Timestamp { kind, scale }) => {
                own_kind == kind && own >= scale
            }
            (own, sql_type) => own == sql_type,
        };
        keeps_values && self.collation == other.collation
    }

    fn declaration(&self) -> String {
        let collation = self.collation.as_ref().map(|collation| format!(" COLLATE '{collation}'"));
        format!("{} {}{}", quote_identifier(&self.name), self.sql_type, collation.unwrap_or_default())
    }
}

impl Recipe {
    /// A materialized view takes its query's columns by position whatever their names, as a plain view does.
    pub(super) fn check_columns(&self, query: &Derivation) -> Result<()> {
        let (created, given) = (&self.properties.query_columns, QueryColumn::all_of(query));
        let differs = |(old, new): &(&QueryColumn, &QueryColumn)| {
            !old.holds(new) || (self.kind == ObjectKind::DynamicTable && old.name != new.name)
        };
        let (now, then) = match created.iter().zip(&given).find(differs) {
            _ if created.len() != given.len() => {
                (format!("{} column(s)", given.len()), created.len().to_string())
            }
            Some((old, new)) => (new.declaration(), old.declaration()),
            None => return Ok(()),
        };
        let message = format!("The query now gives {now}, but was created with {then}. Create it again.");
        Err(Error::compilation(ErrorCode::ViewColumnCount, message))
    }
}
