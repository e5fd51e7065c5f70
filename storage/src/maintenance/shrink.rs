//! Giving the catalog's free pages back to the disk.

use moulin_types::Result;

use super::Pace;
use crate::Store;

const STEP_BYTES: u64 = 8 << 20;

impl Store {
    /// Leaves the catalog at most `slack_bytes` of free pages, and gives the bytes freed.
    pub(super) fn shrink_catalog(&self, slack_bytes: u64, pace: &mut Pace) -> Result<u64> {
        // PostgreSQL's own vacuum sees to that.
        if self.is_clustered() {
            return Ok(0);
        }
        let excess = self.read(|reader| reader.connection.free_bytes())?.saturating_sub(slack_bytes);
        for done in (0..excess).step_by(STEP_BYTES as usize) {
            self.commit(move |tx| tx.connection()?.release_free(STEP_BYTES.min(excess - done))).wait()?;
            // The file shrinks only then, and the log would otherwise grow by as much as the file loses.
            self.checkpoint_without_waiting()?;
            pace()?;
        }
        Ok(excess)
    }
}
