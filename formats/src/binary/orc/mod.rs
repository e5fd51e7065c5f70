//! ORC files: the tail, the schema, and stripes as [`Group`]s.

mod column;
mod proto;
mod runs;
mod scalars;
mod stream;

use std::sync::Arc;

use foldhash::HashMap;
use moulin_types::{Error, ErrorCode, Result, SqlType, TimestampKind};
use prost::Message;

use super::SCHEMA_DEPTH_MAX;
use super::codec::Codec;
use super::groups::{ColumnReader, Group, GroupedFile, Layout};
use super::meaning::{Meaning, NANOS};
use super::ranges::{RangeReader, ReadAt, read_range};
use super::wire::{Budget, Damage, too_deep};
use crate::{Limits, Target};
use stream::{Compression, Stream};

const POSTSCRIPT_BYTES_MAX: u64 = 256;
/// Decoded, a footer can take some fifty times its length.
const FOOTER_BYTES_MAX: usize = 16 << 20;
const BAD_SCHEMA: Damage = Damage::Bad("its schema is malformed");

pub(super) struct OrcFile {
    file: Arc<dyn ReadAt>,
    compression: Compression,
    root: Arc<Node>,
    layout: Layout,
    limits: Limits,
    bytes_per_row: usize,
    stripes: std::vec::IntoIter<proto::StripeInformation>,
}

/// A column, at any depth.
struct Node {
    id: u32,
    form: Form,
}

enum Form {
    Scalar(Scalar, Meaning),
    Struct(Vec<(String, Node)>),
    List(Box<Node>),
    Map(Box<[Node; 2]>),
    Union(Vec<Node>),
}

/// How a column's values are stored.
#[derive(Clone, Copy)]
enum Scalar {
    Boolean,
    Byte,
    Integer,
    /// With its width in bytes.
    Float(usize),
    String,
    Decimal,
    Timestamp,
}

struct Stripe {
    file: Arc<dyn ReadAt>,
    compression: Compression,
    root: Arc<Node>,
    rows: u64,
    bytes_per_row: usize,
    /// The offset and length of each, by column and kind.
    streams: HashMap<(u32, i32), (u64, u64)>,
    footer: proto::StripeFooter,
    held: Arc<Budget>,
}

impl OrcFile {
    pub fn open(file: &Arc<dyn ReadAt>, limits: Limits) -> Result<Self> {
        let (postscript, footer_end) = read_postscript(file)?;
        let codecs =
            [Codec::None, Codec::Deflate, Codec::Snappy, Codec::Lzo, Codec::Lz4, Codec::Zstd, Codec::Brotli];
        let codec = codecs.get(postscript.compression as usize);
        let codec =
            codec.ok_or_else(|| Error::unsupported(format_args!("ORC codec {}", postscript.compression)))?;
        let compression = Compression::new(*codec, postscript.compression_block_size);
        let start = footer_end.checked_sub(postscript.footer_length).ok_or_else(unfinished)?;
        let footer = read_message::<proto::Footer>(file, start, postscript.footer_length, compression);
        // The oldest files have no signature at their end, so other bytes can pass for a postscript.
        let is_sure = |error: &Error| postscript.magic.is_some() || error.is_transient();
        let footer = footer.map_err(|error| if is_sure(&error) { error } else { unfinished() })?;
        if footer.encryption.is_some() {
            // Without the keys, its encrypted columns would read as their masks.
            return Err(Error::unsupported("encrypted ORC files"));
        }
        let rows = footer.stripes.iter().fold(0, |rows: u64, stripe| rows.saturating_add(stripe.rows));
        if footer.rows.is_some_and(|declared| declared != rows) {
            return Err(Damage::Bad("its stripes do not have as many rows as it says").into());
        }
        let root = Node::read(&footer.types, &mut 0, 0)?;
        let target = |name: &str, node: &Node| Target {
            name: name.to_owned(),
            sql_type: if let Form::Scalar(_, meaning) = node.form {
                meaning.sql_type()
            } else {
                SqlType::Variant
            },
            nullable: true,
        };
        let layout = match &root.form {
            Form::Struct(fields) => Layout {
                columns: fields.iter().map(|(name, node)| target(name, node)).collect(),
                has_objects: true,
            },
            _ => Layout { columns: [target("", &root)].into(), has_objects: false },
        };
        let (bytes_per_row, stripes) = (bytes_per_row(&footer, rows), footer.stripes.into_iter());
        Ok(Self {
            file: Arc::clone(file),
            compression,
            root: Arc::new(root),
            layout,
            limits,
            bytes_per_row,
            stripes,
        })
    }
}

/// Also gives where it starts.
fn read_postscript(file: &Arc<dyn ReadAt>) -> Result<(proto::PostScript, u64)> {
    let length = file.size().min(POSTSCRIPT_BYTES_MAX);
    let tail = read_range(file, file.size() - length, length)?;
    let postscript = tail.split_last().and_then(|(length, rest)| {
        let postscript =
            proto::PostScript::decode(&rest[rest.len().checked_sub((*length).into())?..]).ok()?;
        let is_orc =
            postscript.footer_length > 0 && postscript.magic.as_ref().is_none_or(|magic| magic == b"ORC");
        is_orc.then(|| (postscript, file.size() - 1 - u64::from(*length)))
    });
    postscript.ok_or_else(unfinished)
}

fn unfinished() -> Error {
    Error::new(ErrorCode::BadFile, "The ORC file has no footer. It was cut short, or is still being written.")
}

fn read_message<M: Message + Default>(
    file: &Arc<dyn ReadAt>,
    start: u64,
    length: u64,
    compression: Compression,
) -> Result<M> {
    let held = Arc::new(Budget::new(2 * FOOTER_BYTES_MAX));
    let mut stream = Stream::new(RangeReader::new(file, start, length)?, compression, held);
    let bytes = stream.peek(FOOTER_BYTES_MAX)?;
    if bytes.len() >= FOOTER_BYTES_MAX {
        let message = format!("An ORC footer is longer than the limit of {FOOTER_BYTES_MAX} bytes.");
        return Err(Error::new(ErrorCode::LimitExceeded, message));
    }
    Ok(M::decode(bytes).or(Err(Damage::Bad("a footer is malformed")))?)
}

fn bytes_per_row(footer: &proto::Footer, rows: u64) -> usize {
    let column_bytes = footer.statistics.iter().map(|column| {
        let strings = column.strings.as_ref().map(|strings| strings.total_length);
        let text = strings.or(column.binaries.as_ref().map(|binaries| binaries.total_length)).unwrap_or(0);
        u128::from(column.values) * Budget::VALUE_BYTES as u128 + u128::from(text.unsigned_abs())
    });
    let name_bytes: usize = footer.types.iter().flat_map(|kind| &kind.field_names).map(Vec::len).sum();
    let value_bytes = (column_bytes.sum::<u128>() / u128::from(rows.max(1))).min(u32::MAX.into()) as usize;
    value_bytes.max(footer.types.len() * Budget::VALUE_BYTES) + name_bytes
}

impl Node {
    /// Types are numbered in the order of this walk, which rules out cycles.
    fn read(types: &[proto::Type], next_id: &mut u32, depth: usize) -> Result<Self> {
        if depth > SCHEMA_DEPTH_MAX {
            return Err(too_deep(SCHEMA_DEPTH_MAX));
        }
        let id = *next_id;
        let declared = types.get(id as usize).ok_or(BAD_SCHEMA)?;
        *next_id += 1;
        let child = |child: &u32| {
            if child == next_id { Self::read(types, next_id, depth + 1) } else { Err(BAD_SCHEMA.into()) }
        };
        let mut children = declared.subtypes.iter().map(child).collect::<Result<Vec<_>>>()?;
        let timestamp = |kind| Form::Scalar(Scalar::Timestamp, Meaning::Timestamp { kind, unit: NANOS });
        let form = match declared.kind {
            0 => Form::Scalar(Scalar::Boolean, Meaning::Boolean),
            1 => Form::Scalar(Scalar::Byte, Meaning::INTEGER),
            2..=4 => Form::Scalar(Scalar::Integer, Meaning::INTEGER),
            5 => Form::Scalar(Scalar::Float(4), Meaning::Float32),
            6 => Form::Scalar(Scalar::Float(8), Meaning::Float64),
            7 | 16 | 17 => Form::Scalar(Scalar::String, Meaning::Text),
            8 | 19 | 20 => Form::Scalar(Scalar::String, Meaning::Binary),
            9 => timestamp(TimestampKind::Ntz),
            10 => Form::List(Box::new(children.pop().ok_or(BAD_SCHEMA)?)),
            11 => Form::Map(children.try_into().or(Err(BAD_SCHEMA))?),
            12 if declared.field_names.len() == children.len() => {
                let names = declared.field_names.iter().map(|name| String::from_utf8_lossy(name).into());
                Form::Struct(names.zip(children).collect())
            }
            12 => return Err(BAD_SCHEMA.into()),
            13 => Form::Union(children),
            // Hive 0.11 declared no precision. Each value keeps its own scale in any case.
            14 if declared.precision == 0 => {
                Form::Scalar(Scalar::Decimal, Meaning::Decimal { precision: 38, scale: 10 })
            }
            14 => Form::Scalar(
                Scalar::Decimal,
                Meaning::Decimal { precision: declared.precision, scale: declared.scale },
            ),
            15 => Form::Scalar(Scalar::Integer, Meaning::Date),
            18 => timestamp(TimestampKind::Ltz),
            other => return Err(Error::unsupported(format_args!("ORC type {other}"))),
        };
        Ok(Self { id, form })
    }
}

impl GroupedFile for OrcFile {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn next_group(&mut self) -> Result<Option<Box<dyn Group>>> {
        let Some(stripe) = self.stripes.next() else { return Ok(None) };
        let footer_start =
            stripe.offset.saturating_add(stripe.index_length).saturating_add(stripe.data_length);
        let footer: proto::StripeFooter =
            read_message(&self.file, footer_start, stripe.footer_length, self.compression)?;
        let (mut streams, mut offset) = (HashMap::default(), stripe.offset);
        for stream in &footer.streams {
            streams.insert((stream.column, stream.kind), (offset, stream.length));
            offset = offset.saturating_add(stream.length);
        }
        Ok(Some(Box::new(Stripe {
            file: Arc::clone(&self.file),
            compression: self.compression,
            root: Arc::clone(&self.root),
            rows: stripe.rows,
            bytes_per_row: self.bytes_per_row,
            streams,
            footer,
            held: Arc::new(Budget::new(self.limits.held_bytes_max(stripe.data_length))),
        })))
    }
}

impl Stripe {
    fn has_stream(&self, node: &Node, kind: i32) -> bool {
        self.streams.get(&(node.id, kind)).is_some_and(|(_, length)| *length > 0)
    }

    /// A stream that is left out is empty.
    fn stream(&self, node: &Node, kind: i32) -> Result<Stream> {
        let (offset, length) = self.streams.get(&(node.id, kind)).copied().unwrap_or_default();
        Ok(Stream::new(
            RangeReader::new(&self.file, offset, length)?,
            self.compression,
            Arc::clone(&self.held),
        ))
    }

    fn encoding(&self, node: &Node) -> Result<&proto::ColumnEncoding> {
        Ok(self.footer.columns.get(node.id as usize).ok_or(Damage::Bad("a column has no encoding"))?)
    }
}

impl Group for Stripe {
    fn rows(&self) -> u64 {
        self.rows
    }

    fn bytes_per_row(&self) -> usize {
        self.bytes_per_row
    }

    fn open(&self, column: usize) -> Result<Box<dyn ColumnReader>> {
        Ok(Box::new(column::TopLevel::open(self, column)?))
    }
}
