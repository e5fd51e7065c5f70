//! The index's steps in AVX2 and AVX-512. A value of either type exists only where the processor has
//! every feature that its `detect` names, which is what makes their methods safe.

use std::arch::x86_64::*;

use super::{CHUNK_BYTES, Chunk, Marks, Piece, Vectors, scan};

#[derive(Clone, Copy, Debug)]
pub(in crate::csv) struct Avx2(());

#[derive(Clone, Copy, Debug)]
pub(in crate::csv) struct Avx512(Avx2);

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt")
            && is_x86_feature_detected!("pclmulqdq");
        present.then_some(Self(()))
    }

    pub(super) fn scan(
        self,
        marks: &Marks,
        padded: &[u8],
        start: usize,
        length: usize,
        fences: &mut Vec<u32>,
    ) -> Piece {
        #[target_feature(enable = "avx2,bmi1,popcnt,pclmulqdq")]
        fn run(
            vectors: Avx2,
            marks: &Marks,
            padded: &[u8],
            start: usize,
            length: usize,
            fences: &mut Vec<u32>,
        ) -> Piece {
            scan(vectors, marks, padded, start, length, fences)
        }
        // SAFETY: `self` proves the features.
        unsafe { run(self, marks, padded, start, length, fences) }
    }
}

impl Vectors for Avx2 {
    #[inline(always)]
    fn matches(self, chunk: &Chunk, byte: u8) -> u64 {
        // SAFETY: `self` proves the features, and the two loads cover exactly the chunk.
        unsafe {
            let (halves, wanted) = (chunk.as_ptr().cast::<__m256i>(), _mm256_set1_epi8(byte as i8));
            let low = _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(halves), wanted));
            let high = _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(halves.add(1)), wanted));
            u64::from(low as u32) | u64::from(high as u32) << 32
        }
    }

    #[inline(always)]
    fn prefix_parity(self, bits: u64) -> u64 {
        // SAFETY: `self` proves the features.
        unsafe {
            _mm_cvtsi128_si64(_mm_clmulepi64_si128(_mm_cvtsi64_si128(bits as i64), _mm_set1_epi8(-1), 0))
                as u64
        }
    }
}

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vbmi2");
        Avx2::detect().filter(|_| present).map(Self)
    }

    pub(super) fn scan(
        self,
        marks: &Marks,
        padded: &[u8],
        start: usize,
        length: usize,
        fences: &mut Vec<u32>,
    ) -> Piece {
        #[target_feature(enable = "avx512bw,avx512vbmi2,bmi1,popcnt,pclmulqdq")]
        fn run(
            vectors: Avx512,
            marks: &Marks,
            padded: &[u8],
            start: usize,
            length: usize,
            fences: &mut Vec<u32>,
        ) -> Piece {
            scan(vectors, marks, padded, start, length, fences)
        }
        // SAFETY: `self` proves the features.
        unsafe { run(self, marks, padded, start, length, fences) }
    }
}

const BYTE_POSITIONS: Chunk = {
    let mut positions = [0; CHUNK_BYTES];
    let mut position = 0;
    while position < CHUNK_BYTES {
        positions[position] = position as u8;
        position += 1;
    }
    positions
};

impl Vectors for Avx512 {
    #[inline(always)]
    fn matches(self, chunk: &Chunk, byte: u8) -> u64 {
        // SAFETY: `self` proves the features, and the load covers exactly the chunk.
        unsafe {
            _mm512_cmpeq_epi8_mask(_mm512_loadu_si512(chunk.as_ptr().cast()), _mm512_set1_epi8(byte as i8))
        }
    }

    #[inline(always)]
    fn prefix_parity(self, bits: u64) -> u64 {
        self.0.prefix_parity(bits)
    }

    #[inline(always)]
    fn positions(self, bits: u64, base: u32, out: &mut [u32; CHUNK_BYTES]) {
        // SAFETY: `self` proves the features; the load covers the table, and each store one group of `out`.
        unsafe {
            let mut packed =
                _mm512_maskz_compress_epi8(bits, _mm512_loadu_si512(BYTE_POSITIONS.as_ptr().cast()));
            for (group, written) in out.as_chunks_mut::<16>().0.iter_mut().zip([16, 32, 48, 64]) {
                let positions = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(packed));
                _mm512_storeu_si512(
                    group.as_mut_ptr().cast(),
                    _mm512_add_epi32(positions, _mm512_set1_epi32(base as i32)),
                );
                if bits.count_ones() <= written {
                    break;
                }
                packed = _mm512_alignr_epi32(packed, packed, 4);
            }
        }
    }
}
