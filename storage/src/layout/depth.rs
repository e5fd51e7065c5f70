//! How well a table is clustered by a key: how far its partitions' ranges overlap.

use moulin_types::Result;

use super::Key;
use super::survey::KeyRange;
use crate::maintenance::Pace;
use crate::partition::Bounds;
use crate::{Reader, Store, TableSnapshot};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Depths {
    /// The partitions whose rows all have one key. No two of these overlap, as no order would part them further.
    pub constant: u64,
    /// For each partition, how many others it overlaps.
    pub overlaps: Vec<u64>,
    /// For each partition, the most partitions that overlap at any key in its range.
    pub depths: Vec<u64>,
}

impl Depths {
    fn of(ranges: &[KeyRange]) -> Self {
        let mut ends: Vec<_> = ranges.iter().flat_map(|range| [&range.min, &range.max]).collect();
        ends.sort_unstable();
        ends.dedup();
        // The even places are the ends, and the odd ones the gaps between them.
        let place = |end| 2 * ends.partition_point(|known| *known < end);
        let spans: Vec<_> = ranges.iter().map(|range| (place(&range.min), place(&range.max))).collect();
        let sorted = |mut places: Vec<usize>| {
            places.sort_unstable();
            places
        };
        let below = |places: &[usize], place| places.partition_point(|known| *known < place) as u64;
        let (constant, wide): (Vec<(usize, usize)>, Vec<_>) = spans.iter().partition(|(min, max)| min == max);
        let points = sorted(constant.iter().map(|span| span.0).collect());
        let mins = sorted(wide.iter().map(|span| span.0).collect());
        let maxes = sorted(wide.iter().map(|span| span.1).collect());
        let wide_ones_over = |min, max| below(&mins, max) - below(&maxes, min + 1);
        let depth_at = |place| wide_ones_over(place, place) + u64::from(points.binary_search(&place).is_ok());
        let deepest = Maxima::of((0..2 * ends.len()).map(depth_at).collect());
        let measure = |&(min, max): &(usize, usize)| match min == max {
            true => (wide_ones_over(min, max), depth_at(min)),
            false => {
                let constant_ones = below(&points, max) - below(&points, min + 1);
                (wide_ones_over(min, max) - 1 + constant_ones, deepest.within(min + 1, max))
            }
        };
        let (overlaps, depths) = spans.iter().map(measure).unzip();
        Self { constant: constant.len() as u64, overlaps, depths }
    }
}

/// A segment tree, whose leaves are its second half.
struct Maxima(Vec<u64>);

impl Maxima {
    fn of(leaves: Vec<u64>) -> Self {
        let mut nodes = leaves.repeat(2);
        (1..leaves.len()).rev().for_each(|node| nodes[node] = nodes[2 * node].max(nodes[2 * node + 1]));
        Self(nodes)
    }

    fn within(&self, start: usize, end: usize) -> u64 {
        let (mut start, mut end, mut max) = (start + self.0.len() / 2, end + self.0.len() / 2, 0);
        while start < end {
            max = max.max(self.0[start]).max(self.0[end - 1]);
            (start, end) = (start.div_ceil(2), end / 2);
        }
        max
    }
}

impl Store {
    /// It reads the key's columns in partitions whose range is not known. With a `condition`, which is a key of one
    /// Boolean, only partitions count in which that holds for some row. Blocks.
    pub fn clustering_depths(
        &self,
        reader: &Reader,
        snapshot: &TableSnapshot,
        (key, condition): (&Key, Option<&Key>),
        pace: &mut Pace,
    ) -> Result<Depths> {
        let (mut surveys, mut ranges) = (reader.surveys(snapshot.table_id, key.signature)?, Vec::new());
        for partition in &snapshot.partitions {
            pace()?;
            if let Some(condition) = condition
                && !matches!(self.survey(partition, condition)?.parts[0].bounds, Some(Bounds::Integer(_, 1)))
            {
                continue;
            }
            let known = surveys.remove(&partition.id).map(|survey| survey.range);
            ranges.push(match known.or_else(|| key.range_by_statistics(partition)) {
                Some(range) => range,
                None => self.survey(partition, key)?.range,
            });
        }
        Ok(Depths::of(&ranges))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn depths_are_those_found_by_trying_every_key(ends in prop::collection::vec((0..9_u128, 0..9_u128), 0..12)) {
            // Doubled, so that there is a key in each gap.
            let spans: Vec<_> = ends.iter().map(|&(a, b)| (2 * a.min(b), 2 * a.max(b))).collect();
            let holds = |&(min, max): &(u128, u128), key| (min < key && key < max) || (min == key && key == max);
            let meet = |a: &(u128, u128), b: &(u128, u128)| {
                (a.0 < a.1 || b.0 < b.1) && (0..18).any(|key| holds(a, key) && holds(b, key))
            };
            let depth_at = |key| {
                let wide = spans.iter().filter(|span| span.0 < span.1 && holds(span, key)).count();
                wide as u64 + u64::from(spans.contains(&(key, key)))
            };
            let others = |own| spans.iter().enumerate().filter(move |(place, _)| *place != own);
            let expected = Depths {
                constant: spans.iter().filter(|(min, max)| min == max).count() as u64,
                overlaps: (0..spans.len())
                    .map(|own| others(own).filter(|(_, other)| meet(&spans[own], other)).count() as u64)
                    .collect(),
                depths: spans
                    .iter()
                    .map(|span| (0..18).filter(|key| holds(span, *key)).map(depth_at).max().unwrap())
                    .collect(),
            };
            let ranges: Vec<_> = spans.iter().map(|&(min, max)| KeyRange { min: vec![min], max: vec![max] }).collect();
            prop_assert_eq!(Depths::of(&ranges), expected);
        }
    }
}
