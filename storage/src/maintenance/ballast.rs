//! A file whose only use is to be deleted. Releasing space takes commits, which a full disk would refuse.

use std::fs;

use rustix::fs::{FallocateFlags, fallocate};

use crate::{Store, durable};

const BALLAST_FILE: &str = "ballast";
/// Twice what the catalog's log grows to before its space is used again.
const BALLAST_BYTES: u64 = 32 << 20;

impl Store {
    /// A file system that cannot set space aside goes without.
    pub(super) fn keep_ballast(&self) {
        if let Ok(file) =
            durable::private_file().create(true).truncate(false).open(self.dir().join(BALLAST_FILE))
        {
            _ = fallocate(&file, FallocateFlags::empty(), 0, BALLAST_BYTES);
        }
    }

    /// Gives up the ballast if the disk is low. Only an administrator's statement does so, or else whatever
    /// is filling the disk would take that space too.
    pub fn make_room(&self) {
        if self.files().disk_space().is_ok_and(|disk| disk.is_low()) {
            _ = fs::remove_file(self.dir().join(BALLAST_FILE));
        }
    }
}
