//! Dictionary encoding of integers and floats that have few values, spread so widely that packing them does badly.

use super::codes::Codes;
use super::container::DictionaryPage;
use super::pack;

/// A chunk whose first page has fewer values is not worth a try.
const VALUES_MIN: usize = 256;
/// Small enough for the table to stay in the processor's cache.
const ENTRIES_MAX: usize = 4096;
/// What a dictionary must save on each value, as it is slower than packing.
const BITS_SAVED_MIN: u32 = 3;

#[derive(Default)]
pub(super) struct WordDictionary {
    table: Codes<i64>,
    values_seen: usize,
    is_closed: bool,
}

impl WordDictionary {
    pub fn memory_bytes(&self) -> usize {
        self.table.memory_bytes()
    }

    /// Puts each word's code in `codes`, and gives the number of entries. `None`, now and for all later pages,
    /// unless that pays against the `bits` that a word would otherwise take.
    pub fn encode<T: Copy>(
        &mut self,
        values: &[T],
        word: impl Fn(T) -> i64,
        bits: impl FnOnce() -> u32,
        codes: &mut Vec<u32>,
    ) -> Option<usize> {
        self.values_seen += values.len();
        self.is_closed |= self.values_seen < VALUES_MIN;
        if self.is_closed {
            return None;
        }
        let known = self.table.keys.len();
        let paying = bits().checked_sub(BITS_SAVED_MIN).map_or(0, |bits| 1 << bits.min(ENTRIES_MAX.ilog2()));
        let entries_max = paying.min(self.values_seen / 4);
        self.table.prepare();
        codes.resize(values.len(), 0);
        for (code, &value) in codes.iter_mut().zip(values) {
            *code = match self.table.find(word(value), |_| true) {
                Ok(code) => code,
                Err(vacancy) if self.table.keys.len() < entries_max => {
                    self.table.insert(vacancy, word(value))
                }
                Err(_) => {
                    self.table.close(known);
                    self.is_closed = true;
                    return None;
                }
            };
        }
        Some(self.table.keys.len())
    }

    /// Each entry takes its lowest `word_bytes`.
    pub fn into_page(self, word_bytes: usize) -> Option<DictionaryPage> {
        let words = self.table.keys;
        let bytes = words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(word_bytes)).collect();
        (!words.is_empty()).then_some(DictionaryPage { bytes, entries: words.len() as u32 })
    }
}

/// About how many bits DELTA_BINARY_PACKED takes for each value, going by the first few.
pub(super) fn packed_bits<T: Copy + Into<i64>>(values: &[T]) -> u32 {
    let steps = values.windows(2).take(VALUES_MIN).map(|pair| pair[1].into().wrapping_sub(pair[0].into()));
    let (min, max) = steps.fold((0, 0), |(min, max), step| (step.min(min), step.max(max)));
    pack::bit_width(max.wrapping_sub(min) as u64)
}
