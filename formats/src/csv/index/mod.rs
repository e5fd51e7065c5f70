//! Finds the fields of many records at once, 64 bytes at a time.
//!
//! Each byte that matters gets a bit in a mask, and the parity of the quotes says which delimiters are
//! data. That reading is the lexer's only while quotes sit at the edges of fields and no escape takes
//! effect, so the index checks both and stops at the first byte where either fails.

use super::lexer::Dialect;

#[cfg(target_arch = "x86_64")]
mod x86;

const CHUNK_BYTES: usize = 64;
/// A piece and its fences fit the first-level cache, where they are read once for each column.
const PIECE_BYTES: usize = if cfg!(test) { 256 } else { 24 << 10 };
/// Long records stretch a piece to this many, so that each column's loop runs for a while.
const PIECE_RECORDS_MIN: usize = 16;
const PIECE_BYTES_MAX: usize = 16 * PIECE_BYTES;

type Chunk = [u8; CHUNK_BYTES];

/// The vector instructions in use. A value is proof that the processor has them.
#[derive(Clone, Copy, Debug)]
pub(super) enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
}

impl Level {
    /// The levels that this processor has, fastest last.
    pub fn available() -> Vec<Self> {
        let levels = [
            Some(Self::Portable),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            x86::Avx512::detect().map(Self::Avx512),
        ];
        levels.into_iter().flatten().collect()
    }
}

/// The steps that differ between instruction sets.
trait Vectors: Copy {
    /// A bit for each byte of the chunk that equals `byte`.
    fn matches(self, chunk: &Chunk, byte: u8) -> u64;

    /// Each bit becomes the parity of the bits up to and including it.
    #[inline(always)]
    fn prefix_parity(self, bits: u64) -> u64 {
        [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, shift| bits ^ (bits << shift))
    }

    /// Writes `base` plus the position of each set bit, and anything at all after those.
    #[inline(always)]
    fn positions(self, mut bits: u64, base: u32, out: &mut [u32; CHUNK_BYTES]) {
        // Fixed batches keep the loop's branch predictable.
        for batch in out.chunks_mut(12) {
            for position in batch {
                *position = base + bits.trailing_zeros();
                bits &= bits.wrapping_sub(1);
            }
            if bits == 0 {
                break;
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Portable;

impl Vectors for Portable {
    #[inline(always)]
    fn matches(self, chunk: &Chunk, byte: u8) -> u64 {
        // The comparison vectorises anywhere, and a multiplication gathers eight of its results.
        let equal = chunk.map(|candidate| u8::from(candidate == byte));
        let words = equal.as_chunks::<8>().0.iter().rev();
        words.fold(0, |bits, word| {
            bits << 8 | u64::from_le_bytes(*word).wrapping_mul(0x0102_0408_1020_4080) >> 56
        })
    }
}

/// What one call indexed: the whole, regular records from where it started.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Piece {
    pub records: usize,
    /// Some enclosed field may hold a doubled quote.
    pub has_doubled_quotes: bool,
    /// Some record may end in a carriage return and a line feed.
    pub has_returns: bool,
    /// The record after these is one for the lexer.
    pub is_blocked: bool,
    fences: usize,
}

/// The bytes of a dialect that the index can read.
#[derive(Clone, Copy)]
struct Marks {
    field: Option<u8>,
    record: u8,
    /// A carriage return, if one may precede `record`.
    carriage_return: Option<u8>,
    needs_return: bool,
    quote: Option<u8>,
    escape_enclosed: Option<u8>,
    escape_unenclosed: Option<u8>,
    multi_line: bool,
}

pub(super) struct Index {
    level: Level,
    marks: Marks,
    fences: Vec<u32>,
}

impl Index {
    /// `None` if the dialect has longer delimiters.
    pub fn new(dialect: &Dialect, level: Level) -> Option<Self> {
        let (record, needs_return) = match dialect.record_delimiter.as_bytes() {
            &[byte] => (byte, false),
            b"\r\n" => (b'\n', true),
            _ => return None,
        };
        let marks = Marks {
            field: dialect.field_delimiter.bytes().next(),
            record,
            carriage_return: (record == b'\n').then_some(b'\r'),
            needs_return,
            quote: dialect.quote,
            escape_enclosed: dialect.escape_enclosed.filter(|&escape| Some(escape) != dialect.quote),
            escape_unenclosed: dialect.escape_unenclosed,
            multi_line: dialect.multi_line,
        };
        (dialect.field_delimiter.len() <= 1).then_some(Self { level, marks, fences: Vec::new() })
    }

    /// The last byte of the record delimiter.
    pub fn terminator(&self) -> u8 {
        self.marks.record
    }

    /// Indexes records from `start` in the first `length` bytes of `padded`.
    ///
    /// The fences are the start of each field and then the end of the last record, so every field stops
    /// one byte short of the next fence.
    pub fn piece(&mut self, padded: &[u8], start: usize, length: usize) -> (Piece, &[u32]) {
        let (marks, fences) = (&self.marks, &mut self.fences);
        let piece = match self.level {
            Level::Portable => scan(Portable, marks, padded, start, length, fences),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(vectors) => vectors.scan(marks, padded, start, length, fences),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(vectors) => vectors.scan(marks, padded, start, length, fences),
        };
        (piece, &self.fences[..piece.fences])
    }
}

/// Shifts a chunk's mask by one byte, taking in the last bit of the previous chunk's.
#[derive(Default)]
struct Follower(u64);

impl Follower {
    #[inline(always)]
    fn after(&mut self, mask: u64) -> u64 {
        mask << 1 | std::mem::replace(&mut self.0, mask >> 63)
    }
}

#[inline(always)]
fn scan(
    vectors: impl Vectors,
    marks: &Marks,
    padded: &[u8],
    start: usize,
    length: usize,
    fences: &mut Vec<u32>,
) -> Piece {
    let length = length.min(start + PIECE_BYTES_MAX);
    fences.resize(fences.len().max(1), 0);
    fences[0] = start as u32;
    let (mut count, mut records) = (1, 0);
    let (mut doubled, mut all_returns, mut irregular) = (0, 0, 0);
    let mut was_inside = 0;
    let mut separator = Follower(1);
    let [mut closer, mut closing_return, mut carriage_return, mut escape] = <[Follower; 4]>::default();

    let mut at = start;
    while at < length && irregular == 0 && (at < start + PIECE_BYTES || records < PIECE_RECORDS_MIN) {
        let chunk: &Chunk = padded[at..].first_chunk().expect("a block is padded");
        // A macro, because a closure would not inherit the caller's instruction set.
        macro_rules! find {
            ($byte:expr) => {
                match $byte {
                    Some(byte) => vectors.matches(chunk, byte),
                    None => 0,
                }
            };
        }
        let (quotes, returns) = (find!(marks.quote), find!(marks.carriage_return));
        let all_ends = vectors.matches(chunk, marks.record);
        // Set from an opening quote up to the byte before its closing quote.
        let inside = vectors.prefix_parity(quotes) ^ was_inside;
        was_inside = ((inside as i64) >> 63) as u64;
        let mut ends = all_ends & !inside;
        let mut separators = (find!(marks.field) & !inside) | ends;

        let after_closer = closer.after(quotes & !inside);
        let escapes = (find!(marks.escape_unenclosed) & !inside) | (find!(marks.escape_enclosed) & inside);
        irregular = (quotes & inside & !(separator.after(separators) | after_closer))
            | (after_closer & !(separators | quotes | returns))
            | (closing_return.after(after_closer & returns) & !ends)
            | (escape.after(escapes) & (separators | returns | quotes | escapes));
        if marks.needs_return {
            irregular |= ends & !carriage_return.after(returns);
        }
        if !marks.multi_line {
            irregular |= all_ends & inside;
        }
        if length - at < CHUNK_BYTES {
            irregular |= 1 << (length - at);
        }
        if irregular != 0 {
            let regular = (1 << irregular.trailing_zeros()) - 1;
            (ends, separators) = (ends & regular, separators & regular);
        }
        doubled |= after_closer & quotes;
        all_returns |= returns;

        if fences.len() < count + CHUNK_BYTES {
            fences.resize(2 * (count + CHUNK_BYTES), 0);
        }
        let out = fences[count..].first_chunk_mut().expect("room was just made");
        vectors.positions(separators, at as u32 + 1, out);
        count += separators.count_ones() as usize;
        records += ends.count_ones() as usize;
        at += CHUNK_BYTES;
    }

    let last_end = fences[1..count].iter().rposition(|&fence| padded[fence as usize - 1] == marks.record);
    Piece {
        records,
        has_doubled_quotes: doubled != 0,
        has_returns: all_returns != 0,
        is_blocked: irregular != 0 || records == 0,
        fences: last_end.map_or(1, |last| last + 2),
    }
}
