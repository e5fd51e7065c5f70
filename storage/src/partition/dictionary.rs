//! Dictionary encoding of text and bytes, for as long as it pays.
//!
//! Short values are compared as a pair of integers, and the table is kept sparse, so that finding a known
//! value takes no branch that depends on which value it is.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::views::Views;

const ENTRIES_MAX: usize = 1 << 15;
const BYTES_MAX: usize = 1 << 20;
const SLOTS_MIN: usize = 256;
const SLOTS_PER_ENTRY: usize = 8;
const EMPTY: u16 = u16::MAX;
/// Values up to this long are their own key.
const KEY_BYTES_MAX: usize = 31;

/// A short value padded with zeros, then its length in the last byte; or a long value's hash, then all ones.
type Key = (u128, u128);

#[derive(Default)]
pub(super) struct Dictionary {
    /// The entries as a PLAIN page: each one's length in four bytes, then its bytes.
    page: Vec<u8>,
    /// Where each entry ends in `page`.
    ends: Vec<u32>,
    keys: Vec<Key>,
    /// Codes, placed by their key's hash with linear probing. The length is a power of two.
    slots: Vec<u16>,
    hasher: RandomState,
    values_seen: usize,
}

impl Dictionary {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.page.len() + size_of_val(&*self.ends) + size_of_val(&*self.keys) + size_of_val(&*self.slots)
    }

    pub fn entry(&self, code: usize) -> &[u8] {
        &self.page[self.start(code) + 4..self.ends[code] as usize]
    }

    pub fn into_page(self) -> Vec<u8> {
        self.page
    }

    /// Puts each value's code in `codes`. Returns false if the values repeat too little or are too big:
    /// the dictionary then keeps its earlier entries and must not be asked to encode again.
    pub fn encode(&mut self, views: &Views, codes: &mut Vec<u32>) -> bool {
        let known = self.len();
        self.values_seen += views.len();
        self.slots.resize(self.slots.len().max(SLOTS_MIN), EMPTY);
        codes.resize(views.len(), 0);
        if self.assign_codes(views, codes).is_some() && self.len() * 32 <= self.values_seen * 31 {
            return true;
        }
        let (page, ends) = (self.page[..self.start(known)].to_vec(), self.ends[..known].to_vec());
        *self = Self { page, ends, ..Self::default() };
        false
    }

    fn assign_codes(&mut self, views: &Views, codes: &mut [u32]) -> Option<()> {
        let rows = views.raw().iter().zip(codes).enumerate();
        if views.all_inline() {
            for (row, (&view, code)) in rows {
                *code = self.code((view >> 32, view << 120), views, row, false)?;
            }
            return Some(());
        }
        // Rows of a semi-structured column usually share one view of their metadata.
        let mut last_long = (0, 0);
        for (row, (&view, code)) in rows {
            let len = view as u32 as usize;
            *code = if len <= KEY_BYTES_MAX {
                self.code(short_key(views.from(row), len), views, row, false)?
            } else {
                if view != last_long.0 {
                    let key = (self.hasher.hash_one(views.value(row)).into(), u128::MAX);
                    last_long = (view, self.code(key, views, row, true)?);
                }
                last_long.1
            };
        }
        Some(())
    }

    #[inline(always)]
    fn code(&mut self, key: Key, views: &Views, row: usize, hashed: bool) -> Option<u32> {
        let mut slot = self.hasher.hash_one(key) as usize;
        loop {
            slot &= self.slots.len() - 1;
            let code = usize::from(self.slots[slot]);
            match self.keys.get(code) {
                Some(&known) if known == key && (!hashed || self.entry(code) == views.value(row)) => {
                    return Some(code as u32);
                }
                Some(_) => slot += 1,
                None => return self.insert(slot, key, views.value(row)),
            }
        }
    }

    #[cold]
    fn insert(&mut self, slot: usize, key: Key, value: &[u8]) -> Option<u32> {
        let code = self.len();
        if code == ENTRIES_MAX || self.page.len() + value.len() > BYTES_MAX {
            return None;
        }
        self.page.extend((value.len() as u32).to_le_bytes());
        self.page.extend_from_slice(value);
        self.ends.push(self.page.len() as u32);
        self.keys.push(key);
        self.slots[slot] = code as u16;
        if self.len() * SLOTS_PER_ENTRY > self.slots.len() {
            self.grow();
        }
        Some(code as u32)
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

    fn start(&self, code: usize) -> usize {
        code.checked_sub(1).map_or(0, |previous| self.ends[previous] as usize)
    }
}

/// The key of the value that is the first `len` bytes of `source`.
#[inline(always)]
fn short_key(source: &[u8], len: usize) -> Key {
    /// Any 32 bytes of this keep a prefix and clear the rest.
    const MASKS: [[u8; 32]; 2] = [[0xff; 32], [0; 32]];
    let halves = |bytes: &[u8]| {
        let halves = bytes[..32].as_chunks().0;
        (u128::from_le_bytes(halves[0]), u128::from_le_bytes(halves[1]))
    };
    let (low, high) = if source.len() >= 32 {
        halves(source)
    } else {
        let mut padded = [0; 32];
        padded[..len].copy_from_slice(&source[..len]);
        halves(&padded)
    };
    let masks = halves(&MASKS.as_flattened()[32 - len..]);
    (low & masks.0, high & masks.1 | (len as u128) << 120)
}
