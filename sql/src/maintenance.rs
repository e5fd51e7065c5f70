//! The statements that look after storage.

use moulin_types::ObjectName;

#[derive(Clone, Debug)]
pub enum Maintain {
    /// `SHOW STORAGE`
    Show,
    /// `ALTER TABLE t COMPACT`
    Compact {
        table: ObjectName,
        if_exists: bool,
    },
    /// `ALTER TABLE t RECLUSTER`
    Recluster {
        table: ObjectName,
        if_exists: bool,
    },
    /// `ALTER STORAGE RECLAIM`
    Reclaim,
    /// `ALTER STORAGE PURGE HISTORY OF TABLE t`
    PurgeHistory(StoredTable),
    /// `ALTER STORAGE FORGET COPY 'id'`
    ForgetCopy(String),
    Keys(KeyCommand),
}

#[derive(Clone, Copy, Debug)]
pub enum KeyCommand {
    /// `SHOW STORAGE KEYS`
    Show,
    /// `ALTER STORAGE ROTATE KEY`
    Rotate,
    /// `ALTER STORAGE REENCRYPT`
    Reencrypt,
    /// `ALTER STORAGE DROP UNUSED KEYS`
    DropUnused,
}

impl Maintain {
    /// The statement as messages name it.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Show | Self::Keys(KeyCommand::Show) => "SHOW STORAGE",
            Self::Compact { .. } | Self::Recluster { .. } => "ALTER TABLE",
            Self::Reclaim | Self::PurgeHistory(_) | Self::ForgetCopy(_) | Self::Keys(_) => "ALTER STORAGE",
        }
    }
}

#[derive(Clone, Debug)]
pub enum StoredTable {
    Named(ObjectName),
    /// As TABLE_STORAGE_METRICS has it. Only this can stand for a dropped table.
    Id(u64),
}

/// `ALTER TABLE t UNDO LOAD FILES = (..)`
#[derive(Clone, Debug)]
pub struct UndoLoad {
    pub table: ObjectName,
    pub if_exists: bool,
    pub files: Vec<String>,
}
