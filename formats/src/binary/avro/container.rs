//! An Avro container file: a header, then compressed pieces that each end with the file's marker.
//!
//! The usual piece is a few kilobytes, and several make a block, which its decoder decompresses. A large
//! one is decompressed here as a stream and cut between records.

use std::io::{self, BufReader, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use moulin_types::{Error, ErrorCode, Result, excerpt};
use parking_lot::Mutex;

use super::block::{AvroBlock, Piece, expand_snappy};
use super::datum::Measurer;
use super::schema::AvroSchema;
use crate::binary::codec::Codec;
use crate::binary::records::{RecordSource, Records};
use crate::binary::wire::{self, Budget, Damage, Parsed};
use crate::compression::{Source, read_error};
use crate::{Limits, Target};

const HEADER_BYTES_MAX: usize = 16 << 20;
/// A piece that would fill this many blocks is a large one.
const LARGE_PIECE_BLOCKS: usize = 4;

pub(in crate::binary) struct Container {
    input: Input,
    file: Arc<FileFacts>,
    marker: [u8; 16],
    limits: Limits,
    block_rows: usize,
    /// The records and bytes of a piece whose header has been read.
    upcoming: Option<(usize, usize)>,
    large: Option<LargePiece>,
}

/// What the blocks of a file share.
#[derive(Debug)]
pub(super) struct FileFacts {
    pub schema: AvroSchema,
    pub codec: Codec,
    pub expanded_bytes_max: usize,
    /// The most that a piece has been seen to decompress to, which its header does not say.
    pub largest_piece: AtomicUsize,
}

/// The file and how much of it has been read. A large piece's decompressor has a clone.
#[derive(Clone)]
struct Input(Arc<Mutex<(BufReader<Source>, u64)>>);

struct LargePiece {
    plain: Source,
    /// Decompressed and not yet handed out.
    buffer: Vec<u8>,
    records_left: usize,
    /// Where its marker is.
    end: u64,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (file, position) = &mut *self.0.lock();
        file.read(buffer).inspect(|read| *position += *read as u64)
    }
}

impl Input {
    fn position(&self) -> u64 {
        self.0.lock().1
    }

    /// Memory grows with what is really there, whatever `length` claims.
    fn append(&mut self, length: usize, out: &mut Vec<u8>) -> Result<()> {
        let read = self.take(length as u64).read_to_end(out).map_err(read_error)?;
        if read < length { Err(unfinished()) } else { Ok(()) }
    }

    fn array<const N: usize>(&mut self) -> Result<Option<[u8; N]>> {
        let mut bytes = [0; N];
        match self.read_exact(&mut bytes) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            read => read.map(|()| Some(bytes)).map_err(read_error),
        }
    }

    /// `None` at the end of the file.
    fn integer(&mut self) -> Result<Option<i64>> {
        let mut bytes = [0; 10];
        for (index, slot) in bytes.iter_mut().enumerate() {
            let Some([byte]) = self.array()? else {
                return if index == 0 { Ok(None) } else { Err(unfinished()) };
            };
            *slot = byte;
            if byte < 0x80 {
                break;
            }
        }
        Ok(Some(wire::zigzag(&mut &bytes[..])?))
    }

    fn size(&mut self) -> Result<usize> {
        Ok(wire::size(self.integer()?.ok_or_else(unfinished)?)?)
    }
}

impl Container {
    pub fn open(file: Source, limits: Limits) -> Result<Self> {
        let mut input = Input(Arc::new(Mutex::new((BufReader::new(file), 0))));
        let (mut schema, mut codec, budget) = (Vec::new(), b"null".to_vec(), Budget::new(HEADER_BYTES_MAX));
        input.array::<4>()?;
        while let count @ (..=-1 | 1..) = input.integer()?.ok_or_else(unfinished)? {
            if count < 0 {
                input.size()?;
            }
            for _ in 0..count.unsigned_abs() {
                let mut entry = [Vec::new(), Vec::new()];
                for part in &mut entry {
                    let length = input.size()?;
                    budget.spend(length + 1)?;
                    input.append(length, part)?;
                }
                match entry {
                    [key, value] if key == b"avro.schema" => schema = value,
                    [key, value] if key == b"avro.codec" => codec = value,
                    _ => {}
                }
            }
        }
        let marker = input.array()?.ok_or_else(unfinished)?;
        let codec = match &codec[..] {
            b"null" | b"" => Codec::None,
            b"deflate" => Codec::Deflate,
            b"snappy" => Codec::Snappy,
            b"bzip2" => Codec::Bzip2,
            b"xz" => Codec::Xz,
            b"zstandard" => Codec::Zstd,
            other => return Err(Error::unsupported(format_args!("Avro codec {}", excerpt(other)))),
        };
        // The text of the schema bounds both the number of fields and the names in each record's VARIANT.
        let block_rows = limits.block_rows(schema.len() / 2);
        let schema = AvroSchema::parse(&String::from_utf8_lossy(&schema), &[])?;
        let (expanded_bytes_max, largest_piece) = (limits.expanded_bytes_max(), AtomicUsize::new(0));
        let file = Arc::new(FileFacts { schema, codec, expanded_bytes_max, largest_piece });
        Ok(Self { input, file, marker, limits, block_rows, upcoming: None, large: None })
    }

    /// The records and bytes of the next piece.
    fn piece_header(&mut self) -> Result<Option<(usize, usize)>> {
        if let Some(upcoming) = self.upcoming.take() {
            return Ok(Some(upcoming));
        }
        let Some(records) = self.input.integer()? else { return Ok(None) };
        let records = u32::try_from(records).or(Err(Damage::Bad("a block has no valid count")))?;
        Ok(Some((records as usize, self.input.size()?)))
    }

    /// Passes over what is left of a piece that ends at `end`.
    fn end_piece(&mut self, end: u64) -> Result<()> {
        let left = end - self.input.position();
        io::copy(&mut (&mut self.input).take(left), &mut io::sink()).map_err(read_error)?;
        let marker = self.input.array()?.ok_or_else(unfinished)?;
        if marker == self.marker {
            Ok(())
        } else {
            Err(Damage::Bad("a block does not end with the file's marker").into())
        }
    }

    fn open_large(&mut self, records: usize, length: usize) -> Result<LargePiece> {
        let (codec, end) = (self.file.codec, self.input.position() + length as u64);
        let plain: Source = if codec == Codec::Snappy {
            let (mut stored, mut plain, limit) = (Vec::new(), Vec::new(), self.limits.held_bytes_max(0));
            Budget::new(limit).spend(length)?;
            self.input.append(length, &mut stored)?;
            expand_snappy(&stored, &mut plain, limit)?;
            Box::new(Cursor::new(plain))
        } else {
            codec
                .stream(BufReader::new(self.input.clone().take(length as u64)))
                .map_err(|cause| codec.error(cause))?
        };
        Ok(LargePiece { plain, buffer: Vec::new(), records_left: records, end })
    }

    fn cut_large(&mut self, mut piece: LargePiece) -> Result<AvroBlock> {
        let FileFacts { schema, codec, expanded_bytes_max, .. } = &*self.file;
        let mut wanted = self.limits.block_bytes;
        let (records, length) = loop {
            let missing = wanted.saturating_sub(piece.buffer.len()) as u64;
            (&mut piece.plain)
                .take(missing)
                .read_to_end(&mut piece.buffer)
                .map_err(|cause| codec.error(cause))?;
            let mut measurer = Measurer { nodes: &schema.nodes, bytes_left: *expanded_bytes_max };
            match whole_records(&mut measurer, schema, &piece.buffer, piece.records_left.min(self.block_rows))
            {
                Err(Damage::Short) if piece.buffer.len() >= *expanded_bytes_max => {
                    return Err(Damage::TooLarge.into());
                }
                Err(Damage::Short) if piece.buffer.len() >= wanted => {
                    wanted = (2 * piece.buffer.len()).min(*expanded_bytes_max)
                }
                whole => break whole?,
            }
        };
        let rest = piece.buffer.split_off(length);
        let plain = std::mem::replace(&mut piece.buffer, rest);
        piece.records_left -= records;
        if piece.records_left > 0 {
            self.large = Some(piece);
        } else if piece.buffer.len() + piece.plain.read(&mut [0]).map_err(|cause| codec.error(cause))? > 0 {
            return Err(super::block::SURPLUS.into());
        } else {
            self.end_piece(piece.end)?;
        }
        Ok(AvroBlock::new(&self.file, Codec::None, plain, vec![Piece { records, end: length }]))
    }
}

impl RecordSource for Container {
    fn columns(&self) -> &[Target] {
        self.file.schema.columns()
    }

    fn next_records(&mut self) -> Result<Option<Arc<dyn Records>>> {
        if let Some(piece) = self.large.take() {
            return Ok(Some(Arc::new(self.cut_large(piece)?)));
        }
        let (block_bytes, mut stored, mut pieces, mut rows) =
            (self.limits.block_bytes, Vec::new(), Vec::new(), 0);
        // Until a decoder has seen how far the pieces expand, each goes alone.
        let pieces_max = block_bytes.checked_div(self.file.largest_piece.load(Relaxed)).unwrap_or(1).max(1);
        while pieces.len() < pieces_max
            && rows < self.block_rows
            && stored.len() < block_bytes
            && let Some((records, length)) = self.piece_header()?
        {
            if records > LARGE_PIECE_BLOCKS * self.block_rows || length > LARGE_PIECE_BLOCKS * block_bytes {
                if pieces.is_empty() {
                    self.large = Some(self.open_large(records, length)?);
                    return self.next_records();
                }
                self.upcoming = Some((records, length));
                break;
            }
            stored.reserve(length * (pieces_max - pieces.len()).min(block_bytes / length.max(1) + 1));
            self.input.append(length, &mut stored)?;
            self.end_piece(self.input.position())?;
            pieces.push(Piece { records, end: stored.len() });
            rows += records;
        }
        Ok((!pieces.is_empty())
            .then(|| Arc::new(AvroBlock::new(&self.file, self.file.codec, stored, pieces)) as _))
    }

    fn position(&self) -> u64 {
        self.input.position()
    }

    /// Appending pieces is how an Avro file grows.
    fn skip_to(&mut self, offset: u64) -> Result<bool> {
        while self.input.position() < offset
            && let Some((_, length)) = self.piece_header()?
        {
            self.end_piece(self.input.position() + length as u64)?;
        }
        Ok(self.input.position() == offset)
    }
}

/// How many of up to `wanted` records are whole in `bytes`, and their length. It is an error if none is.
fn whole_records(
    measurer: &mut Measurer,
    schema: &AvroSchema,
    bytes: &[u8],
    wanted: usize,
) -> Parsed<(usize, usize)> {
    let (mut input, mut length) = (bytes, 0);
    for records in 0..wanted {
        match measurer.skip(schema.root, &mut input, 0) {
            Ok(()) => length = bytes.len() - input.len(),
            Err(damage) if records == 0 => return Err(damage),
            Err(_) => return Ok((records, length)),
        }
    }
    Ok((wanted, length))
}

fn unfinished() -> Error {
    Error::new(
        ErrorCode::BadFile,
        "The Avro file ends within a block. It was cut short, or is still being written.",
    )
}
