//! Which node does which background work.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Store;

/// This node's part of the work. When a node comes or goes, only the work that it gets or had moves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    own: u64,
    members: Arc<[u64]>,
}

impl Share {
    /// Whether no other node has any.
    pub fn is_whole(&self) -> bool {
        self.members.iter().all(|member| *member == self.own)
    }

    /// `work` is any name that every node gives it.
    pub fn includes(&self, work: impl AsRef<[u8]>) -> bool {
        let rank =
            |member: &&u64| xxh3_64_with_seed(work.as_ref(), member.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        self.is_whole() || self.members.iter().max_by_key(rank) == Some(&self.own)
    }
}

impl Store {
    /// A change of it counts among the [`schema_changes`](Self::schema_changes).
    pub fn share(&self) -> Share {
        self.node
            .as_ref()
            .map_or_else(Share::default, |node| Share { own: node.id, members: node.members.read().clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holders(members: &[u64], work: u32) -> Vec<u64> {
        let has = |own: &u64| Share { own: *own, members: members.into() }.includes(format!("in/{work}.csv"));
        members.iter().copied().filter(has).collect()
    }

    #[test]
    fn work_is_spread_evenly_and_only_that_of_a_lost_node_moves() {
        let mut counts = [0; 3];
        for work in 0..3000 {
            let [holder] = holders(&[1, 2, 3], work)[..] else { panic!("work {work} has not one holder") };
            counts[holder as usize - 1] += 1;
            assert!(holder == 2 || holders(&[1, 3], work) == [holder]);
        }
        assert!(counts.iter().all(|count| (900..1100).contains(count)), "{counts:?}");
    }
}
