//! Choosing what to recluster.
//!
//! A run is a set of partitions whose ranges of the key do not overlap, so a table's depth is at most its number of
//! runs. A new partition is a run of its own. Runs are merged once the smaller ones have half the rows of the
//! largest among them. So a table rests with a logarithmic number of runs, and a row takes part in a logarithmic
//! number of merges.
//!
//! A merge first makes its partitions pending members of one run. Steps of bounded size then sweep through these
//! from the least key up, and each leaves fewer of them pending. What overlaps nothing is not rewritten.

use super::survey::KeyRange;
use crate::PartitionId;

/// The most runs in a merge, and the most pending partitions in a step.
const FAN_IN: usize = 16;
/// A smaller merge is left to compaction, unless it takes in the whole table.
const MERGED_FULLNESS_MIN: f64 = 2.0;
/// What is joined in one step makes at most one full partition.
const JOINED_FULLNESS_MAX: f64 = 8.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    /// A partition that is in no run stands here as the negative of its id.
    pub id: i64,
    pub rows: u64,
    /// See [`fullness`](crate::maintenance::fullness).
    pub fullness: f64,
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub id: PartitionId,
    pub range: KeyRange,
    pub fullness: f64,
    pub is_pending: bool,
    /// So much of it is deleted that it is worth a rewrite.
    pub is_wasteful: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// These are in place as they are.
    Settle(Vec<PartitionId>),
    Sort(Vec<PartitionId>),
}

/// The runs to merge next. With `merges_all`, any two are worth it.
pub(super) fn next_merge(mut runs: Vec<Run>, merges_all: bool) -> Option<Vec<Run>> {
    runs.sort_unstable_by_key(|run| (run.rows, run.id.abs()));
    let (count, mut rows) = (runs.len(), runs.iter().map(|run| run.rows).sum::<u64>());
    while !merges_all
        && let Some(largest) = runs.last().filter(|largest| largest.rows > 2 * (rows - largest.rows))
    {
        rows -= largest.rows;
        runs.pop();
    }
    let fullness: f64 = runs.iter().map(|run| run.fullness).sum();
    if runs.len() < 2 || (runs.len() < count && fullness < MERGED_FULLNESS_MIN) {
        return None;
    }
    // As in Huffman's code, only the first merge falls short of the fan-in, which rewrites the least.
    runs.truncate((runs.len() - 2) % (FAN_IN - 1) + 2);
    Some(runs)
}

/// The next step of a merge, unless nothing is pending. `members` are a run's, in the order of their ranges.
pub(super) fn next_step(members: &[Member]) -> Option<Step> {
    let (pending, settled): (Vec<&Member>, Vec<&Member>) =
        members.iter().partition(|member| member.is_pending);
    let mut in_place = Vec::new();
    for start in 0..pending.len() {
        match sorted_together(&pending[start..], &settled) {
            alone if alone.len() == 1 => in_place.extend(alone),
            together if in_place.is_empty() => return Some(Step::Sort(together)),
            _ => break,
        }
    }
    (!in_place.is_empty()).then_some(Step::Settle(in_place))
}

/// The first of `pending` with those that follow it without a gap, and the settled partitions among their keys.
fn sorted_together(pending: &[&Member], settled: &[&Member]) -> Vec<PartitionId> {
    let min = &pending[0].range.min;
    let settled = &settled[settled.partition_point(|member| member.range.max <= *min)..];
    let (mut reach, mut fullness, mut taken, mut carried) = (min, 0.0, 0, 0);
    // A small partition takes its neighbour along, or a run of them would stay small for good.
    while let Some(next) = pending.get(taken).filter(|next| fullness < 1.0 || next.range.min < *reach)
        && taken < FAN_IN
    {
        (reach, fullness, taken) = (reach.max(&next.range.max), fullness + next.fullness, taken + 1);
        while let Some(overlapped) = settled.get(carried).filter(|member| member.range.min < *reach) {
            (reach, carried) = (reach.max(&overlapped.range.max), carried + 1);
        }
    }
    pending[..taken].iter().chain(&settled[..carried]).map(|member| member.id).collect()
}

/// What compaction is to a run: neighbours that deletions have left small, or a wasteful partition. They are
/// rewritten in the key's order. `members` are in the order of their ranges, and none is pending.
pub(super) fn next_compaction(members: &[Member], joined_min: usize) -> Option<Vec<PartitionId>> {
    let mut stretches = members.split(|member| member.fullness >= 1.0);
    let Some(small) = stretches.find(|stretch| stretch.len() >= joined_min) else {
        return members.iter().find(|member| member.is_wasteful).map(|member| vec![member.id]);
    };
    let mut fullness = 0.0;
    let fitting = small.iter().take_while(|member| {
        fullness += member.fullness;
        fullness <= JOINED_FULLNESS_MAX
    });
    Some(fitting.map(|member| member.id).collect())
}

/// How many partitions to make of some. Their number stays, except that small ones grow to twice the least size.
pub(super) fn output_count(fullness: impl Iterator<Item = f64>) -> u64 {
    (fullness.map(|fullness| if fullness < 1.0 { fullness / 2.0 } else { 1.0 }).sum::<f64>() as u64).max(1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LEAST_ROWS: f64 = 16.0;

    /// A partition is its keys.
    struct Stored {
        member: Member,
        run: i64,
        keys: Vec<u128>,
    }

    #[derive(Default)]
    struct Table {
        partitions: Vec<Stored>,
        last_id: i64,
        rewritten_rows: usize,
    }

    impl Table {
        fn add(&mut self, mut keys: Vec<u128>, run: Option<i64>) {
            self.last_id += 1;
            keys.sort_unstable();
            let member = Member {
                id: PartitionId(self.last_id.cast_unsigned()),
                range: KeyRange { min: vec![keys[0]], max: vec![keys[keys.len() - 1]] },
                fullness: keys.len() as f64 / LEAST_ROWS,
                is_pending: false,
                is_wasteful: false,
            };
            self.partitions.push(Stored { member, run: run.unwrap_or(-self.last_id), keys });
        }

        fn runs(&self) -> Vec<Run> {
            let mut runs = std::collections::BTreeMap::new();
            for Stored { member, run, keys } in &self.partitions {
                let run = runs.entry(run).or_insert(Run { id: *run, rows: 0, fullness: 0.0 });
                (run.rows, run.fullness) = (run.rows + keys.len() as u64, run.fullness + member.fullness);
            }
            runs.into_values().collect()
        }

        fn members(&self, run: i64) -> Vec<Member> {
            let members = self.partitions.iter().filter(|stored| stored.run == run);
            let mut members: Vec<_> = members.map(|stored| stored.member.clone()).collect();
            members.sort_by(|left, right| left.range.cmp(&right.range));
            members
        }

        fn recluster(&mut self) {
            while let Some(merged) = next_merge(self.runs(), false) {
                self.last_id += 1;
                let run = self.last_id;
                for stored in &mut self.partitions {
                    if merged.iter().any(|merged| merged.id == stored.run) {
                        (stored.run, stored.member.is_pending) = (run, true);
                    }
                }
                while let Some(step) = next_step(&self.members(run)) {
                    self.take(step, run);
                }
                assert!(self.members(run).is_sorted_by(|left, right| left.range.max <= right.range.min));
            }
        }

        fn take(&mut self, step: Step, run: i64) {
            let (Step::Settle(ids) | Step::Sort(ids)) = &step;
            let mut taken: Vec<_> =
                self.partitions.extract_if(.., |stored| ids.contains(&stored.member.id)).collect();
            if matches!(step, Step::Settle(_)) {
                taken.iter_mut().for_each(|stored| stored.member.is_pending = false);
                return self.partitions.extend(taken);
            }
            assert!(taken.len() <= 4 * FAN_IN, "a step of {} partitions", taken.len());
            let count = output_count(taken.iter().map(|stored| stored.member.fullness)) as usize;
            let mut keys: Vec<_> = taken.into_iter().flat_map(|stored| stored.keys).collect();
            keys.sort_unstable();
            self.rewritten_rows += keys.len();
            keys.chunks(keys.len().div_ceil(count)).for_each(|keys| self.add(keys.to_vec(), Some(run)));
        }
    }

    fn loads(
        rows: std::ops::Range<usize>,
        count: std::ops::Range<usize>,
    ) -> impl Strategy<Value = Vec<Vec<u128>>> {
        let of_keys =
            move |keys| prop::collection::vec(prop::collection::vec(0..keys, rows.clone()), count.clone());
        prop_oneof![Just(3_u128), Just(100), Just(1 << 40)].prop_flat_map(of_keys)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(12), ..ProptestConfig::default() })]

        #[test]
        fn a_trickle_leaves_few_runs_and_rewrites_each_row_a_few_times(loads in loads(16..64, 100..300)) {
            let (mut table, mut rows) = (Table::default(), 0);
            for keys in loads {
                rows += keys.len();
                table.add(keys, None);
                table.recluster();
                // Each run has over twice the rows of all smaller ones together.
                prop_assert!(table.runs().len() as u32 <= (rows / 16).ilog(3) + 1);
            }
            // A merge makes a row's run half as large again, or more.
            prop_assert!(table.rewritten_rows as f64 <= rows as f64 * (rows as f64 / LEAST_ROWS).log(1.5));
        }

        #[test]
        fn a_backlog_becomes_one_run_in_a_few_passes(loads in loads(32..48, 200..256)) {
            let (mut table, rows) = (Table::default(), loads.iter().map(Vec::len).sum::<usize>());
            loads.into_iter().for_each(|keys| table.add(keys, None));
            table.recluster();
            prop_assert_eq!(table.runs().len(), 1);
            // Two rounds of merges. A step of the second also rewrites what the step before it left open.
            prop_assert!(table.rewritten_rows <= 3 * rows);
        }
    }

    #[test]
    fn rows_that_arrive_in_order_are_not_rewritten() {
        let mut table = Table::default();
        for load in 0..100 {
            table.add((load * 20..=load * 20 + 20).collect(), None);
            table.recluster();
        }
        assert_eq!(table.rewritten_rows, 0);
    }
}
