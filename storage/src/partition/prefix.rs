//! Bounds of text and bytes, found from the first sixteen bytes of each value.

use super::stats::Bounds;

pub(super) const PREFIX_BYTES: usize = 16;

/// A value's first bytes, padded with zeros, then its length capped just past them. Orders as values do,
/// except that long values which begin alike are equal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Prefix(u128, usize);

impl Prefix {
    fn bytes(self) -> Vec<u8> {
        self.0.to_be_bytes()[..self.1.min(PREFIX_BYTES)].to_vec()
    }

    fn text(self) -> String {
        self.bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned()
    }

    fn is_whole(self) -> bool {
        self.1 <= PREFIX_BYTES
    }
}

#[derive(Clone, Copy)]
pub(crate) struct PrefixRange {
    min: Prefix,
    max: Prefix,
}

impl Default for PrefixRange {
    fn default() -> Self {
        Self { min: Prefix(u128::MAX, usize::MAX), max: Prefix(0, 0) }
    }
}

impl PrefixRange {
    pub fn include(&mut self, value: &[u8]) {
        let mut head = [0; PREFIX_BYTES];
        let kept = value.len().min(PREFIX_BYTES);
        head[..kept].copy_from_slice(&value[..kept]);
        self.include_head(&head, value.len());
    }

    /// Takes in a value of `len` bytes that starts `head`; any bytes after its end are ignored.
    #[inline(always)]
    pub fn include_head(&mut self, head: &[u8; PREFIX_BYTES], len: usize) {
        const MASKS: [u128; PREFIX_BYTES + 2] = {
            let mut masks = [u128::MAX; PREFIX_BYTES + 2];
            let mut len = 0;
            while len < PREFIX_BYTES {
                masks[len] = !(u128::MAX >> (8 * len));
                len += 1;
            }
            masks
        };
        let len = len.min(PREFIX_BYTES + 1);
        let key = u128::from_be_bytes(*head) & MASKS[len];
        if key <= self.min.0 {
            self.min = self.min.min(Prefix(key, len));
        }
        if key >= self.max.0 {
            self.max = self.max.max(Prefix(key, len));
        }
    }

    /// Whether the least and the greatest bound are values themselves.
    pub fn exact(&self) -> (bool, bool) {
        (self.min.is_whole(), self.max.is_whole())
    }

    /// A cut-off maximum is rounded up; if nothing sorts above it, there are no bounds.
    pub fn text_bounds(&self) -> Option<Bounds> {
        let mut max = self.max.text();
        if !self.max.is_whole() {
            let next = std::iter::from_fn(|| max.pop()).find_map(|last| (last..=char::MAX).nth(1))?;
            max.push(next);
        }
        (self.min <= self.max).then(|| Bounds::Text(self.min.text(), max))
    }

    pub fn binary_bounds(&self) -> Option<Bounds> {
        let mut max = self.max.bytes();
        if !self.max.is_whole() {
            let next = std::iter::from_fn(|| max.pop()).find_map(|last| last.checked_add(1))?;
            max.push(next);
        }
        (self.min <= self.max).then(|| Bounds::Binary(self.min.bytes(), max))
    }
}
