//! What FLATTEN is asked for.

use moulin_types::SqlType;
use moulin_types::variant::PathStep;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Flatten {
    pub path: Vec<PathStep>,
    pub path_text: String,
    pub outer: bool,
    pub recursive: bool,
    pub objects: bool,
    pub arrays: bool,
}

impl Default for Flatten {
    fn default() -> Self {
        Self {
            path: Vec::new(),
            path_text: String::new(),
            outer: false,
            recursive: false,
            objects: true,
            arrays: true,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FlattenColumn {
    Seq,
    Key,
    Path,
    Index,
    Value,
    This,
}

impl FlattenColumn {
    pub const ALL: [(Self, &str, SqlType); 6] = [
        (Self::Seq, "SEQ", SqlType::INTEGER),
        (Self::Key, "KEY", SqlType::TEXT),
        (Self::Path, "PATH", SqlType::TEXT),
        (Self::Index, "INDEX", SqlType::INTEGER),
        (Self::Value, "VALUE", SqlType::Variant),
        (Self::This, "THIS", SqlType::Variant),
    ];
}
