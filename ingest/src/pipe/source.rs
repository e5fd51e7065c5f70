//! Which files are a pipe's business.

use moulin_storage::Reader;
use moulin_storage::ledger::PipeKey;
use moulin_types::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::baseline;
use crate::stage::{FileStore, FileVersion, Location, Pattern, StagedFile, key_below, path_below};

/// A listing is dealt with in pieces of this many files, and so in bounded memory.
const FILES_AT_ONCE: usize = 2_000;

/// A file's key, and the version that was found there.
pub(super) type Sighting<'a> = (&'a str, &'a FileVersion);

/// Where a pipe read from when it was created.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SourceSpec {
    /// The URL that the stage's keys extend.
    pub root_url: String,
    pub is_remote: bool,
    pub prefix: String,
    pub pattern: Option<String>,
}

impl SourceSpec {
    pub(super) fn selection(&self) -> Result<Selection> {
        let pattern = self.pattern.as_deref().map(Pattern::new).transpose()?;
        Ok(Selection { prefix: self.prefix.clone(), pattern })
    }
}

/// The keys that a pipe's path and PATTERN pick out.
#[derive(Clone)]
pub(super) struct Selection {
    prefix: String,
    pattern: Option<Pattern>,
}

impl Selection {
    /// The key of a path that is given relative to the pipe's location.
    pub(super) fn key_of(&self, path: &str) -> String {
        key_below(&self.prefix, path)
    }

    pub(super) fn matches(&self, key: &str) -> bool {
        key.strip_prefix(&self.prefix).is_some_and(|rest| {
            self.pattern.as_ref().is_none_or(|pattern| pattern.matches(rest.trim_start_matches('/')))
        })
    }

    /// Whether the pipe takes the file without a client naming it.
    pub(super) fn takes(&self, key: &str) -> bool {
        self.matches(key) && !is_scratch_below(&self.prefix, key)
    }
}

/// A pipe's stage as it is now, and the pipe's selection of its files.
pub(super) struct Source {
    pub location: Location,
    pub selection: Selection,
}

impl Source {
    pub(super) fn files(&self) -> &dyn FileStore {
        self.location.stage.files()
    }

    pub(super) fn url(&self, key: &str) -> String {
        self.location.stage.root_url() + key
    }

    /// The key prefix for a PREFIX option.
    pub(super) fn prefix_below(&self, path: Option<&str>) -> String {
        path.filter(|path| !path.is_empty())
            .map_or_else(|| self.location.prefix.clone(), |path| self.selection.key_of(path))
    }

    /// Visits every file whose key starts with `prefix`, some at a time. A listing that fails on the way
    /// still hands over what it found.
    pub(super) fn scan(
        &self,
        prefix: &str,
        cancel: &CancellationToken,
        mut visit: impl FnMut(Vec<StagedFile>) -> Result<()>,
    ) -> Result<()> {
        let mut files = Vec::new();
        let scanned = self.files().scan(prefix, &mut |file| {
            files.push(file);
            match files.len() {
                _ if cancel.is_cancelled() => Err(Error::cancelled()),
                FILES_AT_ONCE => visit(std::mem::take(&mut files)),
                _ => Ok(()),
            }
        });
        if !files.is_empty() && !cancel.is_cancelled() {
            visit(files)?;
        }
        scanned
    }

    /// For each file, whether the pipe has dealt with this very version.
    pub(super) fn are_seen(&self, reader: &Reader, pipe: PipeKey, files: &[Sighting]) -> Result<Vec<bool>> {
        let urls = Vec::from_iter(files.iter().map(|(key, _)| self.url(key)));
        let stamps = files.iter().zip(reader.seen_stamps(pipe, &urls)?);
        Ok(stamps.map(|((_, version), seen)| seen.is_some_and(|seen| seen == version.stamp())).collect())
    }

    /// For each file, whether this version is new to the pipe.
    pub(super) fn are_new(&self, reader: &Reader, pipe: PipeKey, files: &[Sighting]) -> Result<Vec<bool>> {
        let seen = self.are_seen(reader, pipe, files)?;
        let unseen =
            Vec::from_iter(files.iter().zip(&seen).filter(|(_, seen)| !**seen).map(|(file, _)| *file));
        let mut old = baseline::holds(reader, pipe, self, baseline::LISTED, &unseen)?.into_iter();
        Ok(seen.into_iter().map(|seen| !seen && old.next() == Some(false)).collect())
    }
}

pub(super) fn sightings(files: &[StagedFile]) -> Vec<Sighting<'_>> {
    files.iter().map(|file| (file.key.as_str(), &file.version)).collect()
}

/// The files whose answer is yes.
pub(super) fn chosen(files: Vec<StagedFile>, answers: Vec<bool>) -> Vec<StagedFile> {
    files.into_iter().zip(answers).filter_map(|(file, answer)| answer.then_some(file)).collect()
}

/// Whether a key's path below `prefix` is one that writers use for unfinished files or their own bookkeeping.
pub fn is_scratch_below(prefix: &str, key: &str) -> bool {
    const FOLDERS: [&str; 4] = ["_temporary", "_spark_metadata", "_delta_log", "__macosx"];
    const NAMES: [&str; 5] = ["_success", "_metadata", "_common_metadata", "thumbs.db", "desktop.ini"];
    const STARTS: [&str; 4] = [".", "~$", "_started_", "_committed_"];
    const ENDS: [&str; 11] = [
        ".tmp",
        ".temp",
        ".part",
        ".partial",
        ".filepart",
        ".crdownload",
        ".inprogress",
        "._copying_",
        ".crc",
        ".swp",
        "~",
    ];
    let path = path_below(prefix, key).to_ascii_lowercase();
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", &path));
    folders.split('/').any(|folder| folder.starts_with('.') || FOLDERS.contains(&folder))
        || NAMES.contains(&name)
        || STARTS.iter().any(|start| name.starts_with(start))
        || ENDS.iter().any(|end| name.ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selection(prefix: &str, pattern: Option<&str>) -> Selection {
        Selection { prefix: prefix.to_owned(), pattern: pattern.map(|text| Pattern::new(text).unwrap()) }
    }

    #[test]
    fn scratch_names_are_passed_over() {
        let all = selection("", None);
        for key in
            [".a.csv", "d/.a.csv.Xy12", "_temporary/0/p.csv", "d/_SUCCESS", "~$a.csv", "a.csv.PART", "a.crc"]
        {
            assert!(all.matches(key) && !all.takes(key), "{key}");
        }
        for key in ["a.csv", "_a.csv", "part-0.csv", "a.tmp.csv", "x.part/a.csv", "temporary/a"] {
            assert!(all.takes(key), "{key}");
        }
    }

    #[test]
    fn the_pipes_own_path_is_never_scratch() {
        assert!(selection(".in/", None).takes(".in/a.csv"));
        assert!(selection("_temporary", None).takes("_temporary/a.csv"));
        assert!(selection("data", None).takes("data.csv"));
        assert!(!selection(".in/", None).takes(".in/.a.csv"));
    }

    #[test]
    fn the_pattern_sees_only_what_follows_the_path() {
        for prefix in ["in", "in/"] {
            let selection = selection(prefix, Some(r"a\d[.]csv"));
            assert!(selection.matches("in/a1.csv"));
            assert!(!selection.matches("in/d/a1.csv") && !selection.matches("in/a1.csv.gz"));
            assert!(!selection.matches("a1.csv"));
            assert_eq!(selection.key_of("/d/a.csv"), "in/d/a.csv");
            assert_eq!(path_below(prefix, "in/d/a.csv"), "d/a.csv");
        }
    }
}
