//! Writers' leases, and the sweep of files that never got into a commit.
//!
//! A file's name holds the lease under which it was written, and a commit refuses the file once that lease
//! is revoked. So a file whose lease is revoked, and which no commit names, can never be named.

use std::collections::HashSet;
use std::sync::Arc;

use moulin_types::{Error, ErrorCode, Result};

use crate::partition::lease::{Lease, writer_of};
use crate::{Reader, Store, Transaction};

impl Reader {
    fn leases(&self) -> Result<HashSet<u64>> {
        Ok(self.query_rows("SELECT id FROM leases", &[], |row| row.get(0))?.into_iter().collect())
    }

    /// The files of every version of every table, and those that await their removal.
    fn known_files(&self) -> Result<HashSet<String>> {
        let sql = "SELECT file_key FROM garbage_files UNION ALL SELECT file_key FROM replaced_files";
        let garbage = self.query_rows(sql, &[], |row| row.get(0))?;
        Ok(self.file_keys()?.into_iter().chain(garbage).collect())
    }
}

impl Transaction<'_> {
    /// Fails if a sweep may have deleted the newly written file.
    pub(crate) fn check_lease(&self, file_key: &str) -> Result<()> {
        let lease = writer_of(file_key).map(|writer| writer.lease);
        let held = self.query_opt("SELECT 1 FROM leases WHERE id = ?1", &[&lease], |_| Ok(()))?;
        held.ok_or_else(|| {
            Error::new(
                ErrorCode::Conflict,
                "The lease on newly written files was revoked before their commit.",
            )
        })
    }
}

impl Store {
    /// Gives new files a new lease, and revokes those under which nothing is being written. Those of an
    /// earlier server are among them, as this one has the data folder's lock. Those of other nodes are not.
    pub(crate) fn renew_lease(&self, copy: String) -> Result<()> {
        let (mut in_use, node) = (self.files().leases_in_use(), self.node.clone());
        let renewal = self.commit(move |tx| {
            if let Some(node) = node {
                in_use.extend(tx.hold_lease(&node, tx.version())?);
            }
            for lease in tx.leases()?.difference(&in_use) {
                tx.execute("DELETE FROM leases WHERE id = ?1", &[lease])?;
            }
            tx.execute("INSERT INTO leases (id) VALUES (?1)", &[&tx.version()])?;
            Ok(tx.version())
        });
        self.files().write_under(Arc::new(Lease { id: renewal.wait()?, copy }));
        Ok(())
    }

    /// Also finds what was written under the present lease, from the next time on.
    pub(super) fn sweep_thoroughly(&self) -> Result<()> {
        self.meet_copies()?;
        self.renew_lease(self.files().copy())?;
        self.sweep()
    }

    /// Deletes the files that this data folder wrote under a revoked lease, and never committed.
    pub(crate) fn sweep(&self) -> Result<()> {
        let files = self.files();
        // Listed before the catalog is read: a lease is older than its files, so none looks revoked for being new.
        let mut settled = files.written()?;
        let (leases, known) = self.read(|reader| Ok((reader.leases()?, reader.known_files()?)))?;
        settled.retain(|key| writer_of(key).is_none_or(|writer| !leases.contains(&writer.lease)));
        let copy = files.copy();
        let is_own = |key: &str| writer_of(key).is_none_or(|writer| writer.copy == copy);
        files.delete(settled.iter().filter(|key| !known.contains(*key) && is_own(key)).cloned().collect())?;
        files.strike_off(&settled)
    }
}
