//! What ALTER TABLE says about reclustering and search optimization.

#[derive(Clone, Debug)]
pub enum LayoutChange {
    SuspendRecluster,
    ResumeRecluster,
    /// `None` without an ON clause, here and below.
    AddSearch(Option<Vec<SearchTarget>>),
    DropSearch(Option<Vec<SearchTarget>>),
}

#[derive(Clone, Debug)]
pub enum SearchTarget {
    /// `EQUALITY(*)`
    AllColumns,
    Column(String),
    /// As DESCRIBE SEARCH OPTIMIZATION has it.
    Id(u64),
}
