//! A run of Avro records into columns, in one pass that a list of steps directs.

use std::io::Read;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arrow::array::NullBufferBuilder;
use arrow::buffer::{Buffer, ScalarBuffer};
use moulin_types::{Error, Result};

use super::container::FileFacts;
use super::datum::{Datums, Measurer, choice, count};
use super::schema::{AvroSchema, Node, NodeId, Wire};
use crate::Target;
use crate::binary::codec::{Codec, check_crc};
use crate::binary::meaning::Meaning;
use crate::binary::records::Records;
use crate::binary::values::{Kind, Stored, Values};
use crate::binary::views::Views;
use crate::binary::wire::{self, Budget, Damage, Parsed};

pub(super) const SURPLUS: Damage = Damage::Bad("a block holds more than its records");

/// One of the file's own blocks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    pub records: usize,
    /// Where its bytes end among those of all the pieces.
    pub end: usize,
}

#[derive(Debug)]
pub(super) struct AvroBlock {
    file: Arc<FileFacts>,
    codec: Codec,
    stored: Pieces,
    plain: OnceLock<Result<Pieces>>,
    /// Where each record starts, once any pass has found that.
    starts: OnceLock<ScalarBuffer<u32>>,
}

#[derive(Clone, Debug)]
struct Pieces {
    data: Buffer,
    pieces: Vec<Piece>,
}

/// What to do with one field of each record.
struct Step {
    action: Action,
    /// If the field is a union with null and one other type, which branch is null.
    null_branch: Option<u8>,
    node: NodeId,
    /// For each row: the value, the place of its bytes, or its start.
    words: Vec<i64>,
    null_rows: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Varint,
    Double,
    Counted,
    /// Any other scalar.
    Scalar(Wire),
    /// Notes where the value starts.
    Locate,
    Skip,
}

impl AvroBlock {
    pub fn new(file: &Arc<FileFacts>, codec: Codec, stored: Vec<u8>, pieces: Vec<Piece>) -> Self {
        let stored = Pieces { data: Buffer::from_vec(stored), pieces };
        Self { file: Arc::clone(file), codec, stored, plain: OnceLock::new(), starts: OnceLock::new() }
    }

    fn plain(&self) -> Result<&Pieces> {
        self.plain.get_or_init(|| self.expand()).as_ref().map_err(Error::clone)
    }

    fn expand(&self) -> Result<Pieces> {
        let (codec, limit, mut pieces) =
            (self.codec, self.file.expanded_bytes_max, self.stored.pieces.clone());
        if codec == Codec::None {
            self.file.largest_piece.fetch_max(self.stored.data.len() / pieces.len(), Relaxed);
            return Ok(self.stored.clone());
        }
        let (mut data, mut start) =
            (Vec::with_capacity(pieces.len() * self.file.largest_piece.load(Relaxed)), 0);
        for piece in &mut pieces {
            let (stored, filled) = (&self.stored.data[start..piece.end], data.len());
            if codec == Codec::Snappy {
                expand_snappy(stored, &mut data, limit)?;
            } else {
                let read = codec
                    .stream(stored)
                    .and_then(|plain| plain.take((limit + 1 - filled) as u64).read_to_end(&mut data));
                read.map_err(|cause| codec.error(cause))?;
                Budget::new(limit).spend(data.len())?;
            }
            self.file.largest_piece.fetch_max(data.len() - filled, Relaxed);
            start = std::mem::replace(&mut piece.end, data.len());
        }
        Ok(Pieces { data: Buffer::from_vec(data), pieces })
    }

    /// Runs the steps over every record.
    fn pass(&self, steps: &mut [Step]) -> Result<ScalarBuffer<u32>> {
        let Pieces { data, pieces } = self.plain()?;
        let mut measurer =
            Measurer { nodes: &self.file.schema.nodes, bytes_left: self.file.expanded_bytes_max };
        let (mut starts, mut input, size) = (Vec::with_capacity(self.count()), &data[..], data.len());
        for piece in pieces {
            for _ in 0..piece.records {
                let row = starts.len();
                starts.push((size - input.len()) as u32);
                for step in steps.iter_mut() {
                    step.run(row, &mut input, size, &mut measurer)?;
                }
            }
            if size - input.len() != piece.end {
                return Err(SURPLUS.into());
            }
        }
        Ok(self.starts.get_or_init(|| starts.into()).clone())
    }
}

impl Records for AvroBlock {
    fn count(&self) -> usize {
        self.stored.pieces.iter().map(|piece| piece.records).sum()
    }

    fn size(&self) -> usize {
        self.plain.get().and_then(|plain| plain.as_ref().ok()).unwrap_or(&self.stored).data.len()
    }

    fn columns(&self) -> Option<&[Target]> {
        self.file.schema.fields().map(|_| self.file.schema.columns())
    }

    fn read(&self, columns: &[usize]) -> Result<Vec<Values>> {
        let schema = &self.file.schema;
        let Some(fields) = schema.fields() else { return self.whole().map(|_| Vec::new()) };
        let step = |(place, (_, node)): (usize, &(String, NodeId))| {
            Step::new(schema, *node, columns.binary_search(&place).ok().map(|_| self.count()))
        };
        let mut steps: Vec<_> = fields.iter().enumerate().map(step).collect();
        self.pass(&mut steps)?;
        let data = &self.plain()?.data;
        let wanted = steps.into_iter().filter(|step| step.action != Action::Skip);
        Ok(wanted.map(|step| step.finish(schema, data)).collect::<Parsed<_>>()?)
    }

    fn whole(&self) -> Result<Values> {
        let schema = self.file.schema.clone();
        let starts = match self.starts.get() {
            Some(starts) => starts.clone(),
            None => self.pass(&mut [Step::new(&schema, schema.root, None)])?,
        };
        let data = self.plain()?.data.clone();
        Ok(Values::new(None, Kind::Datums(Datums { node: schema.root, schema, data, starts })))
    }
}

impl Step {
    /// `rows` is `None` for a field that is not wanted.
    fn new(schema: &AvroSchema, node: NodeId, rows: Option<usize>) -> Self {
        let (null_branch, node) =
            schema.without_null(node).map_or((None, node), |(null, other)| (Some(null), other));
        let action = match schema.nodes[node] {
            _ if rows.is_none() => Action::Skip,
            Node::Scalar(Wire::Varint, _) => Action::Varint,
            Node::Scalar(Wire::Double, _) => Action::Double,
            Node::Scalar(Wire::Counted, _) => Action::Counted,
            Node::Scalar(wire, _) => Action::Scalar(wire),
            _ => Action::Locate,
        };
        Self { action, null_branch, node, words: vec![0; rows.unwrap_or(0)], null_rows: Vec::new() }
    }

    /// `input` is the end of `size` bytes.
    #[inline(always)]
    fn run(&mut self, row: usize, input: &mut &[u8], size: usize, measurer: &mut Measurer) -> Parsed<()> {
        if let Some(null_branch) = self.null_branch
            && *choice(input, &[0, 1])? == null_branch
        {
            if self.action != Action::Skip {
                self.null_rows.push(row);
            }
            return Ok(());
        }
        let place =
            |bytes: &[u8], rest: &[u8]| ((size - rest.len() - bytes.len()) << 32 | bytes.len()) as i64;
        self.words[row] = match self.action {
            Action::Varint => wire::zigzag(input)?,
            Action::Double => i64::from_le_bytes(wire::array(input)?),
            Action::Counted => place(Wire::Counted.read_bytes(input)?, input),
            Action::Scalar(wire) => match wire.read_word(input) {
                Some(word) => word?,
                None => place(wire.read_bytes(input)?, input),
            },
            Action::Locate | Action::Skip => {
                // A copy lets `input` stay in registers.
                let (start, mut rest) = (size - input.len(), *input);
                measurer.skip(self.node, &mut rest, 1)?;
                *input = rest;
                if self.action == Action::Skip {
                    return Ok(());
                }
                start as i64
            }
        };
        Ok(())
    }

    fn finish(self, schema: &AvroSchema, data: &Buffer) -> Parsed<Values> {
        let Self { node, words, null_rows, .. } = self;
        let mut nulls = NullBufferBuilder::new(words.len());
        nulls.append_n_non_nulls(words.len());
        null_rows.into_iter().for_each(|row| nulls.set_bit(row, false));
        let at = |row: usize| &data[words[row] as usize..];
        let kind = match &schema.nodes[node] {
            Node::Scalar(Wire::Counted | Wire::Fixed(_), meaning) => {
                let mut views = Views::sharing(&Views::default(), words.len());
                let mut viewer = views.of(data)?;
                words.iter().try_for_each(|place| {
                    viewer.push(*place as usize >> 32, *place as u32 as usize).map(drop)
                })?;
                Kind::Scalars(*meaning, Stored::Bytes(views.finish(None)))
            }
            Node::Scalar(_, meaning) => Kind::Scalars(*meaning, Stored::Words(words.into())),
            Node::Enum(symbols) => {
                let lengths: Vec<_> = symbols.iter().map(|symbol| symbol.len() as i64).collect();
                let mut entries = Views::default();
                entries.extend_consecutive(&Buffer::from_vec(symbols.concat().into_bytes()), 0, &lengths)?;
                let indices =
                    (0..words.len()).filter(|row| nulls.is_valid(*row)).map(|row| count(&mut at(row)));
                let mut views = Views::sharing(&entries, words.len());
                views.gather(&entries, &indices.collect::<Parsed<Vec<_>>>()?)?;
                Kind::Scalars(Meaning::Text, Stored::Bytes(views.finish(nulls.finish_cloned().as_ref())))
            }
            other => {
                for row in 0..words.len() {
                    let branch = match other {
                        Node::Union(branches) => &schema.nodes[*choice(&mut at(row), branches)?],
                        _ => other,
                    };
                    if matches!(branch, Node::Null) {
                        nulls.set_bit(row, false);
                    }
                }
                let starts = words.iter().map(|start| *start as u32).collect();
                Kind::Datums(Datums { schema: schema.clone(), node, data: data.clone(), starts })
            }
        };
        Ok(Values::new(nulls.finish(), kind))
    }
}

/// Appends a piece's records, which a checksum follows. `out` may grow to `limit`.
pub(super) fn expand_snappy(stored: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<()> {
    let (compressed, crc) = stored.split_last_chunk().ok_or(Damage::Short)?;
    let (filled, length) = (out.len(), wire::varint(&mut &*compressed)? as usize);
    Budget::new(limit - filled).spend(length)?;
    out.resize(filled + length, 0);
    Codec::Snappy.expand(compressed, &mut out[filled..])?;
    Ok(check_crc(&out[filled..], u32::from_be_bytes(*crc))?)
}
