//! Turns counts within blocks, which finish in any order, into positions in their file.

use std::collections::BTreeMap;

use parking_lot::{Condvar, Mutex};

/// The records and line breaks before some point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub records: u64,
    pub lines: u64,
}

pub(crate) struct Positions {
    state: Mutex<State>,
    advanced: Condvar,
}

struct State {
    /// The first block that has not been counted, and where it starts.
    next: u64,
    position: Position,
    /// The extents of later blocks that finished early.
    early: BTreeMap<u64, Position>,
}

/// A block's duty to be counted. It is met on drop, so that a failing worker leaves nobody waiting.
pub(crate) struct Turn<'a> {
    positions: &'a Positions,
    block: u64,
    pub extent: Position,
}

impl Positions {
    pub fn new(start: Position) -> Self {
        let state = State { next: 0, position: start, early: BTreeMap::new() };
        Self { state: Mutex::new(state), advanced: Condvar::new() }
    }

    /// Every block, from 0, takes exactly one turn.
    pub fn turn(&self, block: u64) -> Turn<'_> {
        Turn { positions: self, block, extent: Position::default() }
    }

    pub fn end(self) -> Position {
        self.state.into_inner().position
    }
}

impl Turn<'_> {
    /// Where the block starts. Waits for the workers that are decoding earlier blocks.
    pub fn start(&self) -> Position {
        let mut state = self.positions.state.lock();
        self.positions.advanced.wait_while(&mut state, |state| state.next < self.block);
        state.position
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let state = &mut *self.positions.state.lock();
        state.early.insert(self.block, self.extent);
        while let Some(extent) = state.early.remove(&state.next) {
            state.next += 1;
            state.position.records += extent.records;
            state.position.lines += extent.lines;
        }
        self.positions.advanced.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_starts_after_all_earlier_ones_whenever_they_finish() {
        let positions = Positions::new(Position { records: 0, lines: 1 });
        std::thread::scope(|scope| {
            for block in (0..9).rev() {
                let positions = &positions;
                scope.spawn(move || {
                    let mut turn = positions.turn(block);
                    turn.extent = Position { records: 10, lines: 12 };
                    if block % 3 == 2 {
                        assert_eq!(turn.start(), Position { records: 10 * block, lines: 1 + 12 * block });
                    }
                });
            }
        });
        assert_eq!(positions.end(), Position { records: 90, lines: 109 });
    }
}
