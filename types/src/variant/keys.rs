//! Object keys across the rows of a column. Each is hashed into a number once; a row's metadata lists
//! only the keys that the row itself uses.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::encoding::{METADATA_VERSION, width_of, write_unsigned};

/// Data whose keys never repeat must not grow the table for ever.
const REMEMBERED_BYTES_MAX: usize = 1 << 20;

pub(super) type KeyId = u32;

#[derive(Debug)]
struct Key {
    range: std::ops::Range<usize>,
    /// The first eight bytes, which settle most comparisons.
    prefix: u64,
    /// The key that came next last time: most rows repeat the order of the one before.
    follower: KeyId,
    /// The row that used it last, and its position in that row's metadata.
    row: u64,
    id_in_row: u32,
}

#[derive(Debug, Default)]
pub(super) struct Keys {
    text: Vec<u8>,
    keys: Vec<Key>,
    table: HashTable<KeyId>,
    hasher: RandomState,
    latest: KeyId,
    row: u64,
    in_row: Vec<KeyId>,
}

impl Keys {
    /// Returns whether earlier [`KeyId`]s have lost their meaning.
    pub fn start_row(&mut self) -> bool {
        let forget = self.text.len() + self.keys.len() * size_of::<Key>() > REMEMBERED_BYTES_MAX;
        if forget {
            *self = Self::default();
        }
        self.row += 1;
        self.in_row.clear();
        forget
    }

    #[inline]
    fn bytes(&self, id: KeyId) -> &[u8] {
        &self.text[self.keys[id as usize].range.clone()]
    }

    /// The key's number, and its position in this row's metadata.
    #[inline]
    pub fn use_key(&mut self, name: &[u8]) -> (KeyId, u32) {
        let id = match self.keys.get(self.latest as usize) {
            Some(latest) if self.bytes(latest.follower) == name => latest.follower,
            _ => self.look_up(name),
        };
        self.latest = id;
        let key = &mut self.keys[id as usize];
        if key.row != self.row {
            (key.row, key.id_in_row) = (self.row, self.in_row.len() as u32);
            self.in_row.push(id);
        }
        (id, key.id_in_row)
    }

    fn look_up(&mut self, name: &[u8]) -> KeyId {
        let hash = self.hasher.hash_one(name);
        let id = self.table.find(hash, |id| self.bytes(*id) == name).copied().unwrap_or_else(|| {
            let id = self.keys.len() as KeyId;
            let mut prefix = [0; 8];
            prefix.iter_mut().zip(name).for_each(|(slot, byte)| *slot = *byte);
            let range = self.text.len()..self.text.len() + name.len();
            self.text.extend_from_slice(name);
            self.keys.push(Key {
                range,
                prefix: u64::from_be_bytes(prefix),
                follower: id,
                row: 0,
                id_in_row: 0,
            });
            let Self { table, hasher, text, keys, .. } = self;
            table.insert_unique(hash, id, |id| hasher.hash_one(&text[keys[*id as usize].range.clone()]));
            id
        });
        self.keys[self.latest as usize].follower = id;
        id
    }

    #[inline]
    pub fn compare(&self, left: KeyId, right: KeyId) -> Ordering {
        let prefix = |id: KeyId| self.keys[id as usize].prefix;
        prefix(left).cmp(&prefix(right)).then_with(|| self.bytes(left).cmp(self.bytes(right)))
    }

    /// Rows with the same list have the same metadata.
    pub fn in_row(&self) -> &[KeyId] {
        &self.in_row
    }

    pub fn write_row_metadata(&self, metadata: &mut Vec<u8>) {
        let names = || self.in_row.iter().map(|id| self.bytes(*id));
        let width = width_of(names().map(<[u8]>::len).sum::<usize>().max(self.in_row.len()));
        metadata.clear();
        metadata.push(METADATA_VERSION | ((width as u8 - 1) << 6));
        write_unsigned(metadata, width, self.in_row.len());
        let mut offset = 0;
        write_unsigned(metadata, width, offset);
        for name in names() {
            offset += name.len();
            write_unsigned(metadata, width, offset);
        }
        names().for_each(|name| metadata.extend_from_slice(name));
    }
}
