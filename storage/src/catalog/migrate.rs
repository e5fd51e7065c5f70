//! The catalog's format version, and the steps from each version to the next.
//!
//! All missing steps run in one transaction, so a crash leaves the old format or the newest. A released
//! step never changes: a new format is a new step at the end.

use moulin_types::{Error, Result};

use super::sql::Connection;

/// Step `n` takes the format from version `n` to `n + 1`.
pub(crate) const STEPS: &[&str] = &[FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4, FORMAT_5, FORMAT_6];

const FORMAT_1: &str = concat!(
    include_str!("schema.sql"),
    include_str!("parameters.sql"),
    include_str!("../ledger/schema.sql"),
    include_str!("../maintenance/schema.sql"),
    include_str!("../pipe_queue/schema.sql"),
    include_str!("../positions/schema.sql"),
    include_str!("../query_log/schema.sql"),
    include_str!("../registry/schema.sql"),
    include_str!("../history/schema.sql"),
    include_str!("../outbox/schema.sql"),
    include_str!("../tasks/schema.sql"),
);

const FORMAT_2: &str = concat!(
    // Roles and grants.
    include_str!("../grants/schema.sql"),
    include_str!("../encryption/schema.sql"),
    include_str!("../logins/schema.sql"),
    // Masking and row access policies.
    include_str!("policies.sql"),
);

const FORMAT_3: &str = include_str!("../metering/schema.sql");

const FORMAT_4: &str = include_str!("../derived/schema.sql");

const FORMAT_5: &str = include_str!("../layout/schema.sql");

const FORMAT_6: &str = include_str!("../query_log/requests.sql");

/// The catalog's format version, which is 0 for an empty database.
pub(crate) fn format_version(connection: &Connection) -> Result<u64> {
    if !connection.has_table("catalog_format")? {
        return Ok(0);
    }
    connection.query_one("SELECT version FROM catalog_format", &[], |row| row.get(0))
}

pub(crate) fn check_known(format: u64, steps: &[&str]) -> Result<()> {
    let newest = steps.len() as u64;
    if format <= newest {
        return Ok(());
    }
    let message = format!(
        "The catalog has format {format}, but this version of Moulin knows only formats up to {newest}. \
         Use a newer version."
    );
    Err(Error::refusal(message))
}

/// Brings the catalog to the format after `steps`. After an error the connection must be closed, which
/// rolls back.
pub(crate) fn migrate(connection: &Connection, steps: &[&str]) -> Result<()> {
    connection.begin_write()?;
    apply(connection, steps)?;
    connection.commit()
}

/// The same, within the caller's transaction.
pub(crate) fn apply(connection: &Connection, steps: &[&str]) -> Result<()> {
    let (found, newest) = (format_version(connection)?, steps.len() as u64);
    check_known(found, steps)?;
    if found == 0 {
        connection.run(
            "CREATE TABLE catalog_format (version BIGINT NOT NULL, starts BIGINT NOT NULL);
             INSERT INTO catalog_format (version, starts) VALUES (0, 0)",
        )?;
    }
    for step in &steps[found as usize..] {
        connection.run(step)?;
    }
    if found == 0 && connection.session().is_some() {
        connection.run(include_str!("../cluster/schema.sql"))?;
    }
    // Counting starts makes this a real write. Its sync covers any commit that a killed server wrote
    // but never synced, which is visible from now on and so must not be lost later.
    connection.execute("UPDATE catalog_format SET version = ?1, starts = starts + 1", &[&newest]).map(drop)
}
