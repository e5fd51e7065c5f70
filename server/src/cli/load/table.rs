//! The table that a load goes into: what it is like, and creating and extending it.

use anyhow::{Result, bail, ensure};
use moulin_formats::Target;
use moulin_formats::survey::{Binding, Matcher, Survey};
use moulin_types::{Error, ErrorCode, ObjectName, quote_identifier};

use crate::cli::client::{Client, Refusal};
use crate::cli::sql::string_literal;

#[derive(Default)]
pub struct Table {
    /// None if the table does not exist.
    pub columns: Vec<Target>,
    /// ENABLE_SCHEMA_EVOLUTION is set.
    pub evolves: bool,
}

/// In quotes even where a plain name would do, since that might be a keyword.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn in_sql(name: &ObjectName, parts: usize) -> String {
    let all = [name.database.as_ref(), name.schema.as_ref(), Some(&name.name)].into_iter().flatten();
    all.take(parts).map(|part| quoted(part)).collect::<Vec<_>>().join(".")
}

pub fn table_in_sql(name: &ObjectName) -> String {
    in_sql(name, 3)
}

/// A folder of the table's own stage.
pub fn stage_in_sql(name: &ObjectName, path: &str) -> String {
    string_literal(&format!("@{}.%{}/{path}", in_sql(name, 2), quoted(&name.name)))
}

pub fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    const NAMED_MAX: usize = 10;
    let names: Vec<_> = names.into_iter().map(|name| quote_identifier(name)).collect();
    let more = if names.len() > NAMED_MAX {
        format!(" and {} more", names.len() - NAMED_MAX)
    } else {
        String::new()
    };
    names[..names.len().min(NAMED_MAX)].join(", ") + &more
}

impl Table {
    pub fn find(client: &Client, name: &ObjectName) -> Result<Self> {
        let is_absent = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(|refusal: &Refusal| refusal.is(ErrorCode::NotFound))
        };
        let described = match client.records(&format!("DESCRIBE TABLE {}", table_in_sql(name))) {
            Err(error) if is_absent(&error) => return Ok(Self::default()),
            described => described?,
        };
        let columns = described.iter().map(|row| {
            let sql_type = moulin_sql::parse_type(row.text("type"))?;
            Ok::<_, Error>(Target {
                name: row.text("name").to_owned(),
                sql_type,
                nullable: row.text("null?") == "Y",
            })
        });
        let show = format!(
            "SHOW TABLES IN SCHEMA {} STARTS WITH {} LIMIT 1",
            in_sql(name, 2),
            string_literal(&name.name)
        );
        let evolves = client.records(&show)?.iter().any(|row| row.text("enable_schema_evolution") == "Y");
        Ok(Self { columns: columns.collect::<Result<_, _>>()?, evolves })
    }

    /// Creates the table with these columns, or adds them to it. Another load may be doing the same.
    pub fn extend(&self, client: &Client, name: &ObjectName, new: &[Target]) -> Result<()> {
        let table = table_in_sql(name);
        let definitions = |lead: &str| {
            let definition = |column: &Target| format!("{lead}{} {}", quoted(&column.name), column.sql_type);
            new.iter().map(definition).collect::<Vec<_>>().join(", ")
        };
        if !self.columns.is_empty() {
            return client
                .execute(&format!("ALTER TABLE {table} ADD {}", definitions("COLUMN IF NOT EXISTS ")))
                .map(drop);
        }
        client.execute(&format!("CREATE DATABASE IF NOT EXISTS {}", in_sql(name, 1)))?;
        client.execute(&format!("CREATE SCHEMA IF NOT EXISTS {}", in_sql(name, 2)))?;
        client
            .execute(&format!(
                "CREATE TABLE IF NOT EXISTS {table} ({}) ENABLE_SCHEMA_EVOLUTION = TRUE",
                definitions("")
            ))
            .map(drop)
    }

    /// Refuses a file of which the table would lose a part, or that seems meant for another table.
    pub fn check(&self, survey: &Survey) -> Result<()> {
        let matcher = Matcher::new(&self.columns, survey.binding);
        let fields = survey.fields.iter().enumerate();
        let extra: Vec<_> = fields
            .filter(|(index, field)| matcher.column(*index, &field.name).is_none())
            .map(|(_, field)| &field.name)
            .collect();
        let own = || listed(self.columns.iter().map(|column| &column.name));
        let (width, table_width) = (survey.fields.len(), self.columns.len());
        match survey.binding {
            _ if self.columns.is_empty() => {}
            Binding::Positional => ensure!(
                width == table_width,
                "The file has no header and {width} fields, but the table has {table_width} columns: {}.",
                own()
            ),
            Binding::Whole => ensure!(
                matches!(&self.columns[..], [only] if only.sql_type.is_semi_structured()),
                "The file's records have no named fields, so they need a table with one VARIANT column."
            ),
            _ if extra.len() == width => {
                bail!("None of the file's columns ({}) is among the table's ({}).", listed(extra), own())
            }
            _ => ensure!(
                extra.is_empty() || self.evolves,
                "The table lacks {}. Add what is missing with ALTER TABLE, or set ENABLE_SCHEMA_EVOLUTION = TRUE on the table.",
                listed(extra)
            ),
        }
        Ok(())
    }

    /// The table's column for each of the file's fields.
    pub fn columns_for(&self, survey: &Survey) -> Vec<&String> {
        let matcher = Matcher::new(&self.columns, survey.binding);
        let columns =
            survey.fields.iter().enumerate().filter_map(|(index, field)| matcher.column(index, &field.name));
        columns.map(|column| &column.name).collect()
    }
}
