//! Dictionary encoding of text and bytes, for as long as it pays.
//!
//! Short values are compared as a pair of integers.

use super::codes::{CODES_MAX, Codes, Vacancy};
use super::views::Views;

const BYTES_MAX: usize = 4 << 20;
const RECENT_VIEWS: usize = 512;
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
    table: Codes<Key>,
    values_seen: usize,
}

impl Dictionary {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.page.len() + size_of_val(&*self.ends) + self.table.memory_bytes()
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
        self.table.prepare();
        codes.resize(views.len(), 0);
        if self.assign_codes(views, codes).is_some() && self.pays(self.len() - known, views.len()) {
            return true;
        }
        let (page, ends) = (self.page[..self.start(known)].to_vec(), self.ends[..known].to_vec());
        *self = Self { page, ends, ..Self::default() };
        false
    }

    /// The first values are all new, so a dictionary need show little until it is large.
    fn pays(&self, added: usize, page_values: usize) -> bool {
        let is_large = self.len() > CODES_MAX / 2 || self.page.len() > BYTES_MAX / 4;
        if is_large { added * 2 <= page_values } else { self.len() * 32 <= self.values_seen * 31 }
    }

    fn assign_codes(&mut self, views: &Views, codes: &mut [u32]) -> Option<()> {
        let done = self.assign_by_view(views, codes)?;
        let rows = views.raw().iter().zip(codes).enumerate().skip(done);
        if done < views.len() && views.all_inline() {
            for (row, (&view, code)) in rows {
                *code = self.code((view >> 32, view << 120), views, row, false)?;
            }
            return Some(());
        }
        // Rows of a semi-structured column often share one view of their metadata.
        let mut last_long = (0, 0);
        for (row, (&view, code)) in rows {
            let len = view as u32 as usize;
            *code = if len <= KEY_BYTES_MAX {
                self.code(short_key(views.from(row), len), views, row, false)?
            } else {
                if view != last_long.0 {
                    last_long = (view, self.code_of_row(views, row)?);
                }
                last_long.1
            };
        }
        Some(())
    }

    /// Equal views of one array are equal values, so a few short values, or those of another file's dictionary,
    /// need no key. Gives the number of rows for which that went well enough.
    fn assign_by_view(&mut self, views: &Views, codes: &mut [u32]) -> Option<usize> {
        if views.len() < RECENT_VIEWS || self.len() > RECENT_VIEWS / 8 {
            return Some(0);
        }
        let (mut recent, mut recent_codes, mut misses) = ([u128::MAX; RECENT_VIEWS], [0; RECENT_VIEWS], 0);
        for (row, (&view, code)) in views.raw().iter().zip(codes).enumerate() {
            let folded = view as u64 ^ ((view >> 64) as u64).rotate_left(13);
            let place = (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_VIEWS.ilog2())) as usize;
            if recent[place] != view {
                std::hint::cold_path();
                misses += 1;
                if misses > RECENT_VIEWS / 8 + row / 16 {
                    return Some(row);
                }
                (recent[place], recent_codes[place]) = (view, self.code_of_row(views, row)?);
            }
            *code = recent_codes[place];
        }
        Some(views.len())
    }

    #[inline(never)]
    fn code_of_row(&mut self, views: &Views, row: usize) -> Option<u32> {
        match views.value(row) {
            value if value.len() <= KEY_BYTES_MAX => {
                self.code(short_key(views.from(row), value.len()), views, row, false)
            }
            value => self.code((self.table.hash(value).into(), u128::MAX), views, row, true),
        }
    }

    #[inline(always)]
    fn code(&mut self, key: Key, views: &Views, row: usize, hashed: bool) -> Option<u32> {
        match self.table.find(key, |code| !hashed || self.entry(code) == views.value(row)) {
            Ok(code) => Some(code),
            Err(vacancy) => self.insert(vacancy, key, views.value(row)),
        }
    }

    #[cold]
    fn insert(&mut self, vacancy: Vacancy, key: Key, value: &[u8]) -> Option<u32> {
        if self.len() == CODES_MAX || self.page.len() + value.len() > BYTES_MAX {
            return None;
        }
        self.page.extend((value.len() as u32).to_le_bytes());
        self.page.extend_from_slice(value);
        self.ends.push(self.page.len() as u32);
        Some(self.table.insert(vacancy, key))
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
