//! A page of text that holds exactly one block's rows. The block's own worker decompresses it, so that the largest
//! column of a file is not decoded on one core, and a partition may adopt its bytes.

use std::sync::Arc;

use arrow::buffer::Buffer;
use moulin_types::{Result, StoredPage};

use super::assemble;
use super::leaf::read_whole_page;
use super::pages::{Header, PageKind};
use super::schema::Schema;
use crate::binary::codec::Codec;
use crate::binary::groups::Undecoded;
use crate::binary::kernels::with_nulls;
use crate::binary::values::{Kind, Stored, Values};
use crate::binary::wire::{self, Budget};

/// Decompressed. A look-up of one row decompresses its whole page.
const ADOPTED_BYTES_MAX: usize = 2 << 20;

pub(super) struct WholePage {
    pub schema: Arc<Schema>,
    pub column: usize,
    pub header: Header,
    pub stored: Buffer,
}

impl Undecoded for WholePage {
    fn decode(&self, budget: &Budget) -> Result<Values> {
        let (header, node) = (&self.header, &self.schema.columns[self.column].1);
        let leaf = self.schema.leaves[node.leaves.start];
        budget.spend(header.plain_bytes)?;
        let page = header.open(&self.stored)?;
        let data = page.data.clone();
        let (entries, is_used_up) = read_whole_page(page, leaf, budget)?;
        let mut values = assemble::column(node, vec![entries], header.values, budget)?;

        let (level_bytes, has_levels) = match header.kind {
            PageKind::V2([first, second]) => (first + second, false),
            _ => (0, leaf.levels.definition > 0),
        };
        let is_adoptable = is_used_up
            && header.codec == Codec::Snappy
            && header.plain_bytes <= ADOPTED_BYTES_MAX
            && values.nulls.as_ref().is_none_or(|nulls| nulls.null_count() < header.values)
            && (!has_levels || starts_with_exact_levels(&data, header.values).is_some());
        if let (Kind::Scalars(_, Stored::Bytes(strings)), true) = (&mut values.kind, is_adoptable) {
            strings.page = Some(Arc::new(StoredPage {
                values: with_nulls(strings, values.nulls.clone()),
                bytes: self.stored.slice(level_bytes),
                plain_bytes: header.plain_bytes - level_bytes,
                has_levels,
            }));
        }
        Ok(values)
    }
}

/// Decoding forgives empty runs, missing padding and spare levels, which another reader might not.
fn starts_with_exact_levels(mut page: &[u8], mut left: usize) -> Option<()> {
    let length = wire::unsigned(&mut page, 4).ok()?;
    let mut runs = page.get(..length as usize)?;
    while left > 0 {
        let before = runs.len();
        let header = wire::varint(&mut runs).ok().filter(|_| before - runs.len() <= 5)?;
        let count = usize::try_from(header >> 1).ok().filter(|count| *count > 0)?;
        left = if header & 1 == 0 {
            wire::byte(&mut runs).ok().filter(|level| *level <= 1)?;
            left.checked_sub(count)?
        } else {
            wire::take(&mut runs, count).ok().filter(|_| count <= left.div_ceil(8))?;
            left.saturating_sub(8 * count)
        };
    }
    runs.is_empty().then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_levels_that_end_with_their_rows_are_exact() {
        let is_exact = |runs: &[u8]| {
            let page = [&(runs.len() as u32).to_le_bytes(), runs, b"values"].concat();
            starts_with_exact_levels(&page, 12).is_some()
        };
        for runs in [&[24, 1][..], &[5, 0xAA, 0x0F], &[16, 0, 3, 0x05]] {
            assert!(is_exact(runs), "{runs:?}");
        }
        for runs in [&[22, 1][..], &[26, 1], &[24, 2], &[0, 1, 24, 1], &[24, 1, 0], &[5, 0xAA], &[7, 1, 2, 3]]
        {
            assert!(!is_exact(runs), "{runs:?}");
        }
    }
}
