//! Snappy compression of a page.
//!
//! On free text, a stock compressor spends most of its time on mispredicted branches, and compression is
//! the largest cost of writing. Where AVX2 is available, pages are matched without branching instead, at
//! about twice the speed, for output that is a tenth larger. Any Snappy decoder reads either.

#[derive(Default)]
pub(super) struct Snappy {
    #[cfg(target_arch = "x86_64")]
    lanes: Option<Box<lanes::Lanes>>,
}

impl Snappy {
    /// Appends `raw`, compressed, to `out`.
    pub fn compress(&mut self, raw: &[u8], out: &mut Vec<u8>) {
        #[cfg(target_arch = "x86_64")]
        if raw.len() >= lanes::BYTES_MIN
            && is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
        {
            // SAFETY: both features were detected just above.
            return unsafe { self.lanes.get_or_insert_with(lanes::Lanes::new).compress(raw, out) };
        }
        let start = out.len();
        out.resize(start + snap::raw::max_compress_len(raw.len()), 0);
        let len = snap::raw::Encoder::new().compress(raw, &mut out[start..]).expect("a page is under 4 GiB");
        out.truncate(start + len);
    }
}

#[cfg(target_arch = "x86_64")]
mod lanes {
    use std::arch::x86_64::{_mm256_cmpeq_epi8, _mm256_loadu_si256, _mm256_movemask_epi8};
    use std::hint::select_unpredictable;

    use crate::partition::pack::varint;

    /// Shorter input would leave each lane too little history.
    pub const BYTES_MIN: usize = 8 << 10;

    /// Each step waits for the one before it, so a block is cut into lanes whose steps overlap in time.
    const LANES: usize = 6;
    const HASH_BITS: u32 = 12;
    /// The other lanes start out knowing this much of the first one's input.
    const SHARED_BYTES: usize = 4 << 10;
    const MATCH_MIN: usize = 4;
    /// One vector's worth.
    const MATCH_MAX: usize = 32;
    /// Positions are `u16`s into an array that is longer than any of them, so they need no bounds checks.
    const BLOCK_MAX: usize = u16::MAX as usize;
    const MATCHES_MAX: usize = (BLOCK_MAX / LANES / MATCH_MIN).next_power_of_two();

    #[derive(Clone, Copy, Default)]
    #[repr(align(8))]
    struct Match {
        at: u16,
        from: u16,
        len: u32,
    }

    pub struct Lanes {
        block: [u8; BLOCK_MAX + MATCH_MAX],
        /// For each lane, the last position at which it saw four bytes with this hash.
        seen: [[u16; 1 << HASH_BITS]; LANES],
        matches: [[Match; MATCHES_MAX]; LANES],
    }

    impl Lanes {
        pub fn new() -> Box<Self> {
            Box::new(Self { block: [0; _], seen: [[0; _]; _], matches: [[Match::default(); _]; _] })
        }

        #[target_feature(enable = "avx2,bmi1")]
        pub fn compress(&mut self, raw: &[u8], out: &mut Vec<u8>) {
            varint(raw.len() as u64, out);
            for block in raw.chunks(raw.len().div_ceil(raw.len().div_ceil(BLOCK_MAX))) {
                self.block[..block.len()].copy_from_slice(block);
                let counts = self.find_matches(block.len());
                self.emit(block.len(), counts, out);
            }
        }

        /// Returns how many matches each lane found.
        #[target_feature(enable = "avx2,bmi1")]
        fn find_matches(&mut self, len: usize) -> [usize; LANES] {
            let lane_len = len / LANES;
            let [first, others @ ..] = &mut self.seen;
            first.fill(0);
            (0..SHARED_BYTES.min(lane_len) as u16).for_each(|at| first[slot(window(&self.block, at))] = at);
            others.fill(*first);
            first.fill(0);
            // Unseen hashes point at position 0, so every lane starts after it.
            let mut at: [usize; LANES] = std::array::from_fn(|lane| lane * lane_len + 1);
            let mut counts = [0; LANES];
            let steps_left = |lane: usize, at: usize| ((lane + 1) * lane_len).saturating_sub(at) / MATCH_MAX;
            while let Some(steps @ 1..) = (0..LANES).map(|lane| steps_left(lane, at[lane])).min() {
                for _ in 0..steps {
                    for lane in 0..LANES {
                        self.step(lane, &mut at[lane], &mut counts[lane]);
                    }
                }
            }
            for lane in 0..LANES {
                while steps_left(lane, at[lane]) > 0 {
                    self.step(lane, &mut at[lane], &mut counts[lane]);
                }
            }
            counts
        }

        /// Moves past a match, or past one byte. A miss is recorded too, and overwritten by the next step.
        #[inline]
        #[target_feature(enable = "avx2,bmi1")]
        fn step(&mut self, lane: usize, position: &mut usize, count: &mut usize) {
            let at = *position as u16;
            let here = window(&self.block, at);
            let from = std::mem::replace(&mut self.seen[lane][slot(here)], at);
            let there = window(&self.block, from);
            // SAFETY: each window is 32 bytes long, and these loads need no alignment.
            let (here, there) = unsafe {
                (_mm256_loadu_si256(here.as_ptr().cast()), _mm256_loadu_si256(there.as_ptr().cast()))
            };
            let len = _mm256_movemask_epi8(_mm256_cmpeq_epi8(here, there)).trailing_ones();
            self.matches[lane][*count % MATCHES_MAX] = Match { at, from, len };
            let hit = len as usize >= MATCH_MIN;
            *count += usize::from(hit);
            *position += select_unpredictable(hit, len as usize, 1);
        }

        #[target_feature(enable = "avx2,bmi1")]
        fn emit(&self, len: usize, counts: [usize; LANES], out: &mut Vec<u8>) {
            let mut end = out.len();
            // A match and the tag of the literal before it outgrow their input only after a long literal.
            out.resize(end + len + len / 8 + 2 * MATCH_MAX, 0);
            let target = &mut out[..];
            let mut done = 0;
            for (matches, count) in self.matches.iter().zip(counts) {
                for &Match { at, from, len } in &matches[..count] {
                    let mut literal = usize::from(at) - done;
                    if literal > MATCH_MAX {
                        end += long_literal(&self.block[done..at.into()], &mut target[end..]);
                        literal = 0;
                    }
                    let next = &mut target[end..end + 1 + MATCH_MAX + 4];
                    next[0] = (literal.wrapping_sub(1) << 2) as u8;
                    next[1..=MATCH_MAX].copy_from_slice(window(&self.block, done as u16));
                    let copy_at = literal + usize::from(literal > 0);

                    let offset = u32::from(at - from);
                    let short = (len < 12) & (offset < 2048);
                    let copy = select_unpredictable(
                        short,
                        0b01 | (len - 4) << 2 | (offset >> 8) << 5 | offset << 8,
                        0b10 | (len - 1) << 2 | offset << 8,
                    );
                    next[copy_at..copy_at + 4].copy_from_slice(&copy.to_le_bytes());
                    end += copy_at + 3 - usize::from(short);
                    done = usize::from(at) + len as usize;
                }
            }
            if done < len {
                end += long_literal(&self.block[done..len], &mut target[end..]);
            }
            out.truncate(end);
        }
    }

    #[inline(always)]
    fn window(block: &[u8; BLOCK_MAX + MATCH_MAX], at: u16) -> &[u8; MATCH_MAX] {
        block[at.into()..].first_chunk().expect("the block has a window to spare")
    }

    #[inline(always)]
    fn slot(here: &[u8; MATCH_MAX]) -> usize {
        let hash = u32::from_le_bytes([here[0], here[1], here[2], here[3]]).wrapping_mul(0x9e37_79b1);
        (hash >> (32 - HASH_BITS)) as usize
    }

    /// Writes a literal whose length takes two bytes after the tag, and returns its size.
    fn long_literal(bytes: &[u8], out: &mut [u8]) -> usize {
        let [low, high] = (bytes.len() as u16 - 1).to_le_bytes();
        out[..3].copy_from_slice(&[61 << 2, low, high]);
        out[3..3 + bytes.len()].copy_from_slice(bytes);
        3 + bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::Random;
    use super::*;

    #[test]
    fn a_stock_decoder_restores_any_input() {
        let (mut random, mut compressor) = (Random::new(4), Snappy::default());
        for round in 0..120 {
            let len = random.pick(&[0, 8191, 8192, 20_000, 65_534, 65_535, 131_069]) + random.below(3);
            // Noise alternates with copies of earlier bytes, in runs of every length around the limits.
            let (noise_max, copy_max) = (random.pick(&[1, 2, 40, 70_000]), random.pick(&[5, 14, 40, 70_000]));
            let mut raw = vec![0];
            while raw.len() < len {
                raw.extend((0..random.below(noise_max)).map(|_| random.next() as u8));
                let reach = random.pick(&[1, 100, 4000]);
                let offset = 1 + random.below(raw.len().min(reach));
                (0..random.below(copy_max)).for_each(|_| raw.push(raw[raw.len() - offset]));
            }
            raw.truncate(len);
            let mut out = vec![7];
            compressor.compress(&raw, &mut out);
            assert!(snap::raw::Decoder::new().decompress_vec(&out[1..]).unwrap() == raw, "round {round}");
        }
    }

    #[test]
    fn text_shrinks_nearly_as_much_as_with_the_stock_compressor() {
        let mut random = Random::new(5);
        let words = ["quick ", "brown ", "foxes ", "jump ", "over ", "lazy ", "dogs. "];
        let text: String = (0..20_000).map(|_| random.pick(&words)).collect();
        let mut out = Vec::new();
        Snappy::default().compress(text.as_bytes(), &mut out);
        assert!(out.len() < snap::raw::Encoder::new().compress_vec(text.as_bytes()).unwrap().len() * 5 / 4);
    }
}
