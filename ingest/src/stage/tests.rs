use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use moulin_types::ErrorCode;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::guard::Guard;
use super::local::LocalFiles;
use super::{FileStore, Pattern, Upload, Writer};

/// `allowed/` is the stage. It holds the data folder, and links to things that it may and may not read.
struct Tree {
    top: PathBuf,
    guard: Arc<Guard>,
    files: LocalFiles,
    _dir: TempDir,
}

impl Tree {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let top = dir.path().canonicalize().unwrap();
        for (path, text) in [
            ("allowed/a", "public"),
            ("allowed/d/a", "public"),
            ("allowed/data/inbox/a", "public"),
            ("allowed/data/a", "secret"),
            ("allowed2/a", "secret"),
            ("a", "secret"),
        ] {
            fs::create_dir_all(top.join(path).parent().unwrap()).unwrap();
            fs::write(top.join(path), text).unwrap();
        }
        for (link, target) in
            [("up", ".."), ("out", "../a"), ("in", "d/a"), ("own", "data/a"), ("loop", "loop"), ("here", ".")]
        {
            symlink(target, top.join("allowed").join(link)).unwrap();
        }
        let allowed = vec![top.join("allowed"), top.join("allowed/data/inbox")];
        let guard = Arc::new(Guard::new(allowed, [&top.join("node"), &top.join("allowed/data")]));
        let files = LocalFiles::external(&top.join("allowed"), Arc::clone(&guard)).unwrap();
        Self { top, guard, files, _dir: dir }
    }

    fn keys(&self, prefix: &str) -> Vec<String> {
        self.files.list(prefix).unwrap().into_iter().map(|file| file.key).collect()
    }

    fn read(&self, key: &str) -> Option<[u8; 6]> {
        let mut text = [0; 6];
        self.files.open(key).ok()??.read_at(&mut text, 0).unwrap();
        Some(text)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_key_reads_lists_or_removes_a_secret(paths in prop::collection::vec(prop::collection::vec(
        prop::sample::select(vec!["a", "a", "d", "up", "out", "own", "here", "loop", "data", "inbox", "allowed", "allowed2", "..", ".", ""]),
        1..5,
    ), 30)) {
        let tree = Tree::new();
        let keys: Vec<_> = paths.iter().map(|parts| parts.join("/")).collect();
        for key in &keys {
            prop_assert_ne!(tree.read(key), Some(*b"secret"), "{}", key);
            for file in tree.files.list(key).unwrap_or_default() {
                prop_assert!(file.key.starts_with(key));
                prop_assert_eq!(tree.read(&file.key), Some(*b"public"), "{}", file.key);
            }
        }
        keys.iter().for_each(|key| drop(tree.files.remove(key)));
        prop_assert!(["a", "allowed2/a", "allowed/data/a"].iter().all(|path| tree.top.join(path).exists()));
    }
}

#[test]
fn a_listing_has_regular_files_and_permitted_links_to_them() {
    let tree = Tree::new();
    let _socket = std::os::unix::net::UnixListener::bind(tree.top.join("allowed/socket")).unwrap();
    assert_eq!(tree.keys(""), ["a", "d/a", "in"]);
    assert_eq!(tree.keys("data/inbox/"), ["data/inbox/a"]);
    assert_eq!(tree.keys("here/d"), ["here/d/a"]);
    assert!(tree.files.open("socket").unwrap().is_none() && tree.files.open("d").unwrap().is_none());
    assert_eq!(tree.files.stat("out").unwrap_err().code(), ErrorCode::AccessDenied);
    assert_eq!(tree.files.canonical_url("in").unwrap(), tree.files.canonical_url("here/d/a").unwrap());
    assert!(tree.files.remove("in").unwrap());
    assert_eq!(tree.keys(""), ["a", "d/a"]);
}

#[test]
fn a_stage_cannot_start_out_of_bounds() {
    let tree = Tree::new();
    let opens = |folder: &str| LocalFiles::external(&tree.top.join(folder), Arc::clone(&tree.guard)).is_ok();
    assert!(opens("allowed/d") && opens("allowed/not/yet") && opens("allowed/up/allowed"));
    for folder in
        ["allowed2", "allowed/..", "allowed/up/new", "allowed/new/../..", "allowed/data", "allowed/a"]
    {
        assert!(!opens(folder), "{folder}");
    }
}

#[test]
fn a_link_swapped_in_after_the_check_is_not_followed() {
    let tree = Tree::new();
    let checked = tree.top.join("allowed/d");
    assert!(tree.guard.open_folder(&checked).is_ok());
    fs::remove_dir_all(&checked).unwrap();
    symlink(tree.top.join("allowed2"), &checked).unwrap();
    assert!(tree.guard.open_folder(&checked).is_err());
}

#[test]
fn an_open_writer_is_never_reported_absent() {
    let tree = Tree::new();
    let writer = File::options().append(true).open(tree.top.join("allowed/a")).unwrap();
    let file = tree.files.open("a").unwrap().unwrap();
    assert_ne!(file.writer(), Writer::Absent);
    drop(writer);
    assert_ne!(file.writer(), Writer::Present);
}

#[test]
fn an_upload_appears_whole_and_replaces_only_on_request() {
    let (scratch, stage) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = moulin_storage::Store::open(stage.path().join("data")).unwrap();
    let begin = |path: &Path, text: &str| {
        let mut upload = Upload::begin(store.stage_files(), scratch.path(), "key", path.to_owned()).unwrap();
        upload.write_all(text.as_bytes()).unwrap();
        upload
    };
    let path = stage.path().join("d/a");
    drop(begin(&path, "dropped"));
    assert!(!path.exists());
    for (text, overwrite, stored, expected) in
        [("1", false, true, "1"), ("2", false, false, "1"), ("3", true, true, "3")]
    {
        assert_eq!(begin(&path, text).finish(overwrite).unwrap(), stored);
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
    }
    for clash in ["d", "d/a/b"] {
        assert_eq!(
            begin(&stage.path().join(clash), "").finish(false).unwrap_err().code(),
            ErrorCode::Invalid
        );
    }
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn a_new_file_in_a_folder_appears_whole_and_stays_in_bounds() {
    let tree = Tree::new();
    let begin = |key: &str, text: &str| {
        let mut file = tree.files.create(key)?;
        file.write_all(text.as_bytes()).unwrap();
        Ok::<_, moulin_types::Error>(file)
    };
    let unfinished = begin("new/d/a", "unseen").unwrap();
    assert!(tree.keys("new").is_empty());
    drop(unfinished);
    for (text, overwrite, stored, expected) in [
        ("first.", false, true, b"first."),
        ("second", false, false, b"first."),
        ("third.", true, true, b"third."),
    ] {
        assert_eq!(begin("new/d/a", text).unwrap().finish(overwrite).unwrap(), stored);
        assert_eq!(tree.read("new/d/a"), Some(*expected));
    }
    assert_eq!(fs::read_dir(tree.top.join("allowed/new/d")).unwrap().count(), 1);
    for key in ["../b", "up/b", "up/new/b", "data/b", "d//b"] {
        assert!(begin(key, "").is_err(), "{key}");
    }
    assert!(begin("out", "public").unwrap().finish(true).unwrap());
    assert_eq!(fs::read_to_string(tree.top.join("a")).unwrap(), "secret");
}

#[test]
fn only_the_named_version_is_removed() {
    let tree = Tree::new();
    let (path, folder) = (tree.top.join("allowed/d/a"), tree.top.join("allowed/d"));
    let (old, old_file) = (tree.files.stat("d/a").unwrap().unwrap(), File::open(&path).unwrap());
    // As if the file were replaced just after it had been opened and checked.
    fs::rename(&path, tree.top.join("allowed/old")).unwrap();
    fs::write(&path, "newer.").unwrap();
    let checked = super::OpenFile::version(&old_file).unwrap();
    assert!(
        !super::publish::withdraw(
            &tree.guard.open_folder(&folder).unwrap(),
            "a",
            &old_file,
            &checked,
            super::OpenFile::version
        )
        .unwrap()
    );
    assert!(!tree.files.remove_version("d/a", &old).unwrap());
    assert_eq!(tree.read("d/a"), Some(*b"newer."));
    assert!(tree.files.remove_version("d/a", &tree.files.stat("d/a").unwrap().unwrap()).unwrap());
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
fn a_pattern_matches_the_whole_path() {
    let pattern = Pattern::new("a|b.*c").unwrap();
    assert!(pattern.matches("a") && pattern.matches("b\nc"));
    assert!(!pattern.matches("ab") && !pattern.matches("abc") && !pattern.matches("a\n"));
    assert!(Pattern::new("a)|(b").is_err());
}
