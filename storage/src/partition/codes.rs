//! The hash table of a dictionary. It is kept sparse, so that finding a known key takes no branch that depends on
//! which key it is.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;

pub(super) const CODES_MAX: usize = EMPTY as usize;
const EMPTY: u16 = u16::MAX;
const SLOTS_MIN: usize = 256;
const SLOTS_PER_KEY: usize = 8;

#[derive(Default)]
pub(super) struct Codes<K> {
    /// In order of code.
    pub keys: Vec<K>,
    /// Codes, placed by their key's hash with linear probing. The length is a power of two.
    slots: Vec<u16>,
    hasher: RandomState,
}

/// Where a key that was not found belongs.
pub(super) struct Vacancy(usize);

impl<K: Copy + Eq + Hash> Codes<K> {
    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.keys) + size_of_val(&*self.slots)
    }

    pub fn hash(&self, bytes: &[u8]) -> u64 {
        self.hasher.hash_one(bytes)
    }

    /// Call before the first [`Self::find`].
    pub fn prepare(&mut self) {
        self.slots.resize(self.slots.len().max(SLOTS_MIN), EMPTY);
    }

    /// `is_same` has the last word on a code whose key is equal.
    #[inline(always)]
    pub fn find(&self, key: K, is_same: impl Fn(usize) -> bool) -> Result<u32, Vacancy> {
        let mut slot = self.hasher.hash_one(key) as usize;
        loop {
            slot &= self.slots.len() - 1;
            let code = usize::from(self.slots[slot]);
            match self.keys.get(code) {
                Some(&known) if known == key && is_same(code) => return Ok(code as u32),
                Some(_) => slot += 1,
                None => return Err(Vacancy(slot)),
            }
        }
    }

    /// There must be fewer than [`CODES_MAX`] keys.
    pub fn insert(&mut self, Vacancy(slot): Vacancy, key: K) -> u32 {
        let code = self.keys.len();
        self.keys.push(key);
        self.slots[slot] = code as u16;
        if self.keys.len() * SLOTS_PER_KEY > self.slots.len() && self.slots.len() < 4 * CODES_MAX {
            self.grow();
        }
        code as u32
    }

    /// Keeps only the first `count` keys, and no table. It must not be searched again.
    pub fn close(&mut self, count: usize) {
        (self.keys, self.slots) = (self.keys[..count].to_vec(), Vec::new());
    }

    fn grow(&mut self) {
        self.slots = vec![EMPTY; self.slots.len() * 4];
        let mask = self.slots.len() - 1;
        for (code, key) in self.keys.iter().enumerate() {
            let mut slot = self.hasher.hash_one(key) as usize & mask;
            while self.slots[slot] != EMPTY {
                slot = (slot + 1) & mask;
            }
            self.slots[slot] = code as u16;
        }
    }
}
