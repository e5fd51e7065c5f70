//! Bloom filters in pieces. A value's bits are all in one piece, so a look-up reads only that one.
//!
//! Stored filters depend on every detail here, which `docs/storage-format.md` describes.

use arrow::array::Array;
use moulin_types::Result;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::values::{Plain, for_each_value};

/// About one look-up in 800 finds the bits of a value that is not there.
const BITS_PER_VALUE: usize = 14;
const PROBES: usize = 9;
/// Such a piece takes under 2 KB, and so needs no overflow page in the catalog, encrypted or not.
const VALUES_PER_PIECE: usize = 1024;

/// Adds the hash of each value that is not NULL. The values are in the form in which queries compare them.
pub fn hash_values(values: &dyn Array, hashes: &mut Vec<u64>) -> Result<()> {
    for_each_value(values, |value| match value {
        Some(Plain::Integer(integer)) => hashes.push(xxh3_64(&integer.to_le_bytes())),
        Some(Plain::Bytes(bytes)) => hashes.push(xxh3_64(bytes)),
        None => {}
    })
}

/// The bits of each piece of a filter that holds these hashes.
pub(super) fn build(mut hashes: Vec<u64>) -> Vec<Vec<u8>> {
    hashes.sort_unstable();
    hashes.dedup();
    let count = hashes.len().div_ceil(VALUES_PER_PIECE).max(1);
    let bytes = (hashes.len() * BITS_PER_VALUE).div_ceil(8 * count).max(8);
    let mut pieces = vec![vec![0; bytes]; count];
    for hash in hashes {
        let piece = &mut pieces[piece_of(hash, count as u64) as usize];
        bits_of(hash, bytes).for_each(|bit| piece[bit / 8] |= 1 << (bit % 8));
    }
    pieces
}

pub(super) fn piece_of(hash: u64, count: u64) -> u64 {
    ((hash >> 32) * count) >> 32
}

fn bits_of(hash: u64, bytes: usize) -> impl Iterator<Item = usize> {
    let next = |state: u64| state.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
    let states = std::iter::successors(Some(next(hash)), move |&state| Some(next(state)));
    states.take(PROBES).map(move |state| (((state >> 32) * 8 * bytes as u64) >> 32) as usize)
}

pub(super) fn may_hold(piece: &[u8], hash: u64) -> bool {
    bits_of(hash, piece.len()).all(|bit| piece[bit / 8] & (1 << (bit % 8)) != 0)
}

/// A piece as it is stored under an id.
pub(super) fn with_checksum(id: u64, piece: &[u8]) -> Vec<u8> {
    [&xxh3_64_with_seed(piece, id).to_le_bytes(), piece].concat()
}

/// `None` if the piece is damaged.
pub(super) fn checked(id: u64, stored: &[u8]) -> Option<&[u8]> {
    let (checksum, piece) = stored.split_first_chunk()?;
    (u64::from_le_bytes(*checksum) == xxh3_64_with_seed(piece, id)).then_some(piece)
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn hashes(values: impl Iterator<Item = i64>) -> Vec<u64> {
        let mut hashes = Vec::new();
        hash_values(&Int64Array::from_iter_values(values), &mut hashes).unwrap();
        hashes
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn a_filter_has_every_value_and_few_others(first in any::<i32>(), count in 0..6000_i64) {
            let values = i64::from(first)..i64::from(first) + count;
            let pieces = build(hashes(values.clone()));
            let finds = |hash: &u64| may_hold(&pieces[piece_of(*hash, pieces.len() as u64) as usize], *hash);
            prop_assert!(hashes(values.clone()).iter().all(finds));
            // In theory (1 - e^(-9/14))^9 of them, which is 24.
            let others = hashes(values.end..values.end + 20_000).into_iter().filter(finds).count();
            prop_assert!(others <= 70, "{others} false positives");
        }

        #[test]
        fn a_changed_or_misplaced_piece_is_noticed(piece in prop::collection::vec(any::<u8>(), 8..64), bit in 0..128_usize) {
            let mut stored = with_checksum(5, &piece);
            prop_assert_eq!(checked(5, &stored), Some(&piece[..]));
            prop_assert_eq!(checked(6, &stored), None);
            stored[bit / 8] ^= 1 << (bit % 8);
            prop_assert_eq!(checked(5, &stored), None);
        }
    }
}
