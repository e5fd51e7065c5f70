//! The sealed form, and keys in the orders that a test from outside cannot choose.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use moulin_types::SqlType;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use xxhash_rust::xxh3::xxh3_64;

use super::cipher::{BLOCK_BYTES, HEADER_BYTES, STORED_BLOCK_BYTES};
use super::*;
use crate::catalog::migrate::{STEPS, migrate};
use crate::catalog::sql::Connection;
use crate::partition::PartitionWriter;
use crate::{Column, NewObject, ObjectId, ObjectKind, Store, TableSchema};

fn noise(bytes: usize) -> Vec<u8> {
    (0..bytes.div_ceil(8)).flat_map(|at| xxh3_64(&at.to_le_bytes()).to_le_bytes()).take(bytes).collect()
}

fn sealed_file(key: &DataKey, plain: &[u8], piece_bytes: usize) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut out = FileWriter::new(file.reopen().unwrap(), Some(key), b"name").unwrap();
    plain.chunks(piece_bytes).for_each(|piece| out.write_all(piece).unwrap());
    out.finish().unwrap();
    fs::read(file).unwrap()
}

fn reader(key: &DataKey, sealed: &[u8], name: &[u8]) -> io::Result<FileReader> {
    let mut file = tempfile::tempfile()?;
    file.write_all(sealed)?;
    FileReader::sealed(file, |_, header| key.cipher(header, name))
}

/// As a file and as a value.
fn is_refused(key: &DataKey, sealed: &[u8], name: &[u8]) -> bool {
    let read = reader(key, sealed, name).and_then(|mut reader| reader.read_to_end(&mut Vec::new()));
    read.is_err() && key.open(name, sealed).is_err()
}

/// Often at the edge of a block, or of the blocks that are read at once.
fn sizes() -> impl Strategy<Value = usize> {
    let near_edge =
        (0..19usize, 0..3usize).prop_map(|(blocks, off)| (blocks * BLOCK_BYTES + off).saturating_sub(1));
    prop_oneof![near_edge, 0..100usize, 0..19 * BLOCK_BYTES]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(8), ..ProptestConfig::default() })]

    #[test]
    fn any_range_of_any_file_comes_back(size in sizes(), piece in sizes(), ranges in [(sizes(), sizes()), (sizes(), sizes())]) {
        let (key, plain) = (DataKey::random(1).unwrap(), noise(size));
        let sealed = sealed_file(&key, &plain, piece.max(50));
        prop_assert_eq!(sealed.len() as u64, Keys::sealed_bytes(size as u64));
        prop_assert!(key.open(b"name", &sealed).unwrap() == plain);
        for form in [sealed, key.seal(b"name", &plain).unwrap()] {
            let reader = reader(&key, &form, b"name").unwrap();
            for (start, length) in ranges.into_iter().map(|(start, length)| (start % (size + 2), length)).chain([(0, size)]) {
                let mut out = vec![0; length];
                let read = reader.read_at(&mut out, start as u64).unwrap();
                prop_assert!(out[..read] == plain[start.min(size)..(start + length).min(size)]);
                prop_assert_eq!(reader.read_exact_at(&mut out, start as u64).is_ok(), start + length <= size);
            }
        }
    }

    #[test]
    fn any_flipped_bit_or_other_length_is_refused(size in sizes(), place in sizes(), bit in 0..8u32) {
        let key = DataKey::random(1).unwrap();
        let sealed = key.seal(b"name", &noise(size)).unwrap();
        let place = place % sealed.len();
        let mut flipped = sealed.clone();
        flipped[place] ^= 1u8 << bit;
        prop_assert!(is_refused(&key, &flipped, b"name"));
        // Opening alone refuses these, so that a reader of the start does not take them for whole.
        prop_assert!(reader(&key, &sealed[..place], b"name").is_err());
        prop_assert!(reader(&key, &[&sealed[..], &sealed[place..]].concat(), b"name").is_err());
    }
}

#[test]
fn a_block_opens_only_at_its_own_place_in_its_own_file() {
    let (key, plain) = (DataKey::random(1).unwrap(), vec![7; 3 * BLOCK_BYTES]);
    let [sealed, twin] = [(); 2].map(|()| key.seal(b"name", &plain).unwrap());
    let block =
        |index| HEADER_BYTES + index * STORED_BLOCK_BYTES..HEADER_BYTES + (index + 1) * STORED_BLOCK_BYTES;
    assert!(!is_refused(&key, &sealed, b"name"));
    assert!(
        is_refused(&key, &sealed, b"other") && is_refused(&DataKey::random(1).unwrap(), &sealed, b"name")
    );
    for foreign in [&sealed[block(0)], &twin[block(1)]] {
        let mut mixed = sealed.clone();
        mixed[block(1)].copy_from_slice(foreign);
        assert!(is_refused(&key, &mixed, b"name"));
        // A read of its neighbours does not open it.
        let (reader, mut out) = (reader(&key, &mixed, b"name").unwrap(), [0; BLOCK_BYTES]);
        assert!(
            [0, 2].iter().all(|index| reader.read_exact_at(&mut out, index * BLOCK_BYTES as u64).is_ok())
        );
    }
    for blocks in 0..3 {
        let start = &sealed[..block(blocks).start];
        assert!(is_refused(&key, start, b"name"));
        assert!(is_refused(&key, &[start, &sealed[block(3).start..]].concat(), b"name"));
    }
}

fn encrypted(dir: &Path) -> Arc<Store> {
    Store::open_with(dir, None, &KeySettings { encrypt_data: Some(true), ..KeySettings::default() }).unwrap()
}

fn reencrypt_and_drop_keys(store: &Store) -> Vec<KeyId> {
    store.reencrypt(&mut || Ok(()), &mut || Ok(())).unwrap();
    store.drop_unused_keys().unwrap()
}

#[test]
fn a_key_stays_while_a_file_under_it_is_uncommitted_and_a_file_while_a_reader_may_know_it() {
    let dir = tempfile::tempdir().unwrap();
    let (store, schema) =
        (encrypted(dir.path()), TableSchema { columns: vec![Column::new(1, "N", SqlType::INTEGER)] });
    let new = NewObject::new(ObjectKind::Table, ObjectId::ACCOUNT, "T", "OWNER", &schema).unwrap();
    let table = store.commit(|tx| tx.create_object(new)).wait().unwrap().id;
    let scattered = (0..20_000u64).map(|row| xxh3_64(&row.to_le_bytes()).cast_signed() >> 8);
    let column: ArrayRef = Arc::new(Int64Array::from_iter_values(scattered));
    let mut writer = PartitionWriter::new(store.files().clone(), &schema);
    writer.write(&RecordBatch::try_from_iter([("N", column)]).unwrap()).unwrap();
    let partitions = writer.finish().unwrap();

    assert_eq!(store.rotate_key().unwrap(), 2);
    assert_eq!(reencrypt_and_drop_keys(&store), [0; 0]);
    store.commit(move |tx| tx.append(table, partitions)).wait().unwrap();
    assert_eq!(store.drop_unused_keys().unwrap(), [0; 0]);

    let pin = store.pin();
    let old = store.read(|reader| reader.file_keys()).unwrap().remove(0);
    assert_eq!(reencrypt_and_drop_keys(&store), [1]);
    store.renew_lease(String::new()).and_then(|()| store.renew_lease(String::new())).unwrap();
    store.sweep().unwrap();
    assert!(!store.release_replaced_files().unwrap());
    assert!(store.keys().open_file(File::open(store.files().path(&old)).unwrap(), old.as_bytes()).is_ok());
    drop(pin);
    assert!(store.release_replaced_files().unwrap());
}

#[test]
fn a_key_stays_while_an_upload_under_it_is_under_way() {
    let dir = tempfile::tempdir().unwrap();
    let store = encrypted(dir.path());
    let upload = store.stage_files().writer(tempfile::tempfile().unwrap(), Path::new("a")).unwrap();
    store.rotate_key().unwrap();
    assert_eq!(reencrypt_and_drop_keys(&store), [0; 0]);
    drop(upload);
    assert_eq!(store.drop_unused_keys().unwrap(), [1]);
}

#[test]
fn the_secrets_of_format_1_are_sealed_and_leave_no_trace() {
    let dir = tempfile::tempdir().unwrap();
    let catalog = dir.path().join("catalog.db");
    File::create(&catalog).unwrap();
    let old = Connection::open_writer(&catalog).unwrap();
    migrate(&old, &STEPS[..1]).unwrap();
    old.run(
        r#"UPDATE counters SET value = 9;
        INSERT INTO objects VALUES (1, 'Stage', 0, 'S', 'R', NULL, 0, '"hunter2 now"', 0, 0, 0, 1, 2, NULL, NULL),
            (2, 'Integration', 0, 'I', 'R', NULL, 0, '"hunter2 dropped"', 0, 0, 0, 1, 1, 3, 0);
        INSERT INTO object_revisions VALUES (1, 1, 2, 0, 'S', '"hunter2 then"');
        INSERT INTO secrets VALUES ('signing', CAST('hunter2 signs' AS BLOB)),
            ('gone', CAST(replace(hex(zeroblob(9000)), '00', 'hunter2') AS BLOB));
        DELETE FROM secrets WHERE name = 'gone';
        INSERT INTO outbox VALUES ('1', NULL, 'I', '"hunter2 letter"', 0, NULL);
        INSERT INTO graph_versions VALUES (5, 1, '"hunter2 graph"');"#,
    )
    .unwrap();
    // As after `kill -9`, all of that is still in the log.
    let crashed = tempfile::tempdir().unwrap();
    for name in ["catalog.db", "catalog.db-wal"] {
        fs::copy(dir.path().join(name), crashed.path().join(name)).unwrap();
    }

    let store = Store::open_in(crashed.path(), None, None, &KeySettings::default()).unwrap();
    for file in
        walkdir::WalkDir::new(crashed.path()).into_iter().flatten().filter(|file| file.path().is_file())
    {
        let bytes = fs::read(file.path()).unwrap();
        assert!(!bytes.windows(7).any(|text| text == b"hunter2"), "{}", file.path().display());
    }
    let definition_at = |id, version| {
        store.read(|reader| reader.object_at(ObjectId(id), version)?.unwrap().definition::<String>()).unwrap()
    };
    assert_eq!([definition_at(1, 1), definition_at(1, 2)], ["hunter2 then", "hunter2 now"]);
    assert_eq!(store.secret("signing").unwrap(), b"hunter2 signs");
    assert_eq!(store.read(|reader| reader.graph_version::<String>(ObjectId(5), 1)).unwrap(), "hunter2 graph");
}
