//! Confluent's schema registry, and the framing by which a record names its schema there.
//!
//! A record is at fault only if the registry itself says that it has no such schema. Every other failure
//! is transient, so an outage, a wrong address or a wrong password rejects nothing.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use moulin_formats::{AvroSchema, ProtobufSchema, ProtobufType, Target};
use moulin_types::json::{JsonReader, JsonRules};
use moulin_types::variant::VariantWriter;
use moulin_types::{Error, ErrorCode, Result};
use parking_lot::Mutex;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::web;
use crate::cloud;
use crate::integration::kafka::{RegistryLogin, RegistrySpec};

/// The registry's codes for no such subject, version and schema.
const NOT_FOUND: RangeInclusive<u64> = 40_401..=40_403;
const REFERENCES_MAX: usize = 1_000;
const CACHED_MAX: usize = 1_000;
const RECENT_FRAMES_MAX: usize = 16;
const NESTING_MAX: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SchemaId {
    Number(u32),
    Guid(Uuid),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}

/// What a record was written with.
pub(super) enum Layout {
    Avro(AvroSchema),
    Protobuf(ProtobufType),
    Json,
}

enum Schema {
    Whole(Arc<Layout>),
    /// With those of its message types that records have named.
    Protobuf(ProtobufSchema, HashMap<Vec<usize>, Arc<Layout>>),
}

/// The bytes by which a record names its layout, and what they stand for.
pub(super) struct Frame {
    bytes: Vec<u8>,
    pub id: SchemaId,
    pub layout: Arc<Layout>,
}

/// A key or value, out of its frame.
pub(super) struct Datum<'a> {
    pub frame: Rc<Frame>,
    pub bytes: &'a [u8],
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

pub(super) struct Registry {
    spec: RegistrySpec,
    stop: CancellationToken,
    /// Held while a schema is fetched, so that threads do not ask for it side by side.
    schemas: Mutex<HashMap<SchemaId, Result<Schema>>>,
}

/// One thread's use of the registry. It remembers the latest frames, so that most records take no lock.
pub(super) struct Unframer<'a> {
    registry: &'a Registry,
    recent: Vec<Rc<Frame>>,
}

impl Unframer<'_> {
    /// The frame is at the front of `bytes`, unless a header carries it.
    pub fn unframe<'a>(&mut self, bytes: &'a [u8], header: Option<&'a [u8]>) -> Result<Datum<'a>> {
        let framed = header.unwrap_or(bytes);
        // A frame says where it ends, so none is the start of another.
        let frame = match self.recent.iter().find(|frame| framed.starts_with(&frame.bytes)) {
            Some(frame) => Rc::clone(frame),
            None => {
                let frame = Rc::new(self.registry.read_frame(framed)?);
                self.recent.truncate(RECENT_FRAMES_MAX - 1);
                self.recent.insert(0, Rc::clone(&frame));
                frame
            }
        };
        Ok(Datum { bytes: if header.is_some() { bytes } else { &bytes[frame.bytes.len()..] }, frame })
    }
}

impl Registry {
    pub fn new(spec: RegistrySpec, stop: CancellationToken) -> Self {
        Self { spec, stop, schemas: Mutex::default() }
    }

    pub fn unframer(&self) -> Unframer<'_> {
        Unframer { registry: self, recent: Vec::new() }
    }

    /// An outage may have ended, and a schema may yet be registered under an id that was unknown.
    pub fn forget_faults(&self) {
        self.schemas.lock().retain(|_, schema| schema.is_ok());
    }

    fn read_frame(&self, framed: &[u8]) -> Result<Frame> {
        let mut rest = framed;
        let id = take_id(&mut rest).ok_or_else(|| {
            bad("The record does not start with a schema id, as Confluent's serializers write it.")
        })?;
        let mut schemas = self.schemas.lock();
        if schemas.len() >= CACHED_MAX && !schemas.contains_key(&id) {
            schemas.clear();
        }
        let layout = match schemas.entry(id).or_insert_with(|| self.fetch(id)) {
            Err(error) => return Err(error.clone()),
            Ok(Schema::Whole(layout)) => Arc::clone(layout),
            Ok(Schema::Protobuf(schema, types)) => {
                let mut path = Vec::new();
                take_path(&mut rest, &mut path)
                    .ok_or_else(|| bad("The record's message indexes are not valid."))?;
                if !types.contains_key(&path) {
                    types.insert(path.clone(), Arc::new(Layout::Protobuf(schema.message_type(&path)?)));
                }
                Arc::clone(&types[&path])
            }
        };
        Ok(Frame { bytes: framed[..framed.len() - rest.len()].to_vec(), id, layout })
    }

    fn fetch(&self, id: SchemaId) -> Result<Schema> {
        let kind = if matches!(id, SchemaId::Number(_)) { "ids" } else { "guids" };
        let answer = self.get(&["schemas", kind, &id.to_string()], None)?;
        // A registry from before GUIDs has no such path, and neither has a server that is no registry.
        let lacks_guids = || {
            let is_doubtful = kind == "guids" && answer.status == StatusCode::NOT_FOUND;
            is_doubtful
                && self.get(&["schemas", "types"], None).and_then(|types| types.json::<Vec<String>>()).is_ok()
        };
        if says_not_found(&answer) || lacks_guids() {
            return Err(bad(format!("The schema registry has no schema {id}.")));
        }
        let root: Registered = answer.json()?;
        if root.schema_type.as_deref() == Some("JSON") {
            return Ok(Schema::Whole(Arc::new(Layout::Json)));
        }
        let mut referenced = Vec::new();
        self.add_referenced(&root, &mut HashSet::new(), &mut referenced)?;
        let texts = referenced.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        match root.schema_type.as_deref().unwrap_or("AVRO") {
            "AVRO" => {
                let texts: Vec<_> = texts.map(|(_, text)| text).collect();
                Ok(Schema::Whole(Arc::new(Layout::Avro(AvroSchema::parse(&root.schema, &texts)?))))
            }
            "PROTOBUF" => {
                let schema = ProtobufSchema::parse(&root.schema, &texts.collect::<Vec<_>>())?;
                Ok(Schema::Protobuf(schema, HashMap::new()))
            }
            other => Err(Error::unsupported(format_args!("schema type {other}"))),
        }
    }

    /// Adds the name and text of each schema that this one refers to, after those that it refers to in turn.
    fn add_referenced(
        &self,
        schema: &Registered,
        seen: &mut HashSet<String>,
        found: &mut Vec<(String, String)>,
    ) -> Result<()> {
        for Reference { name, subject, version } in schema.references.iter().flatten() {
            if !seen.insert(name.clone()) {
                continue;
            }
            if seen.len() > REFERENCES_MAX {
                return Err(bad(format!("The record's schema refers to more than {REFERENCES_MAX} others.")));
            }
            let path = ["subjects", subject, "versions", &version.to_string()];
            let answer = self.get(&path, Some("deleted=true"))?;
            if says_not_found(&answer) {
                return Err(bad(format!("The schema registry has no version {version} of '{subject}'.")));
            }
            let referenced: Registered = answer.json()?;
            self.add_referenced(&referenced, seen, found)?;
            found.push((name.clone(), referenced.schema));
        }
        Ok(())
    }

    fn get(&self, path: &[&str], query: Option<&str>) -> Result<web::Answer> {
        if self.stop.is_cancelled() {
            return Err(Error::io("get a schema from the registry", "the pipe is stopping"));
        }
        let mut url = self.spec.url.clone();
        url.path_segments_mut()
            .map_err(|()| Error::internal("a URL has no path"))?
            .pop_if_empty()
            .extend(path);
        url.set_query(query);
        let request = cloud::http().get(url);
        let request = match &self.spec.login {
            None => request,
            Some(RegistryLogin::Basic { username, password }) => {
                request.basic_auth(username, Some(password.expose()))
            }
            Some(RegistryLogin::Bearer(token)) => request.bearer_auth(token.expose()),
        };
        web::call(request, "get a schema from the registry")
    }
}

impl Layout {
    /// As FILE_FORMAT's TYPE names it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Avro(_) => "AVRO",
            Self::Protobuf(_) => "PROTOBUF",
            Self::Json => "JSON",
        }
    }

    pub fn columns(&self) -> Vec<Target> {
        match self {
            Self::Avro(schema) => schema.columns().to_vec(),
            Self::Protobuf(message) => message.columns(),
            Self::Json => Vec::new(),
        }
    }
}

impl Datum<'_> {
    pub fn write(&self, writer: &mut VariantWriter) -> Result<()> {
        match &*self.frame.layout {
            Layout::Avro(schema) => {
                let mut rest = self.bytes;
                schema.write_datum(&mut rest, writer)?;
                if rest.is_empty() {
                    Ok(())
                } else {
                    Err(bad("The record is longer than its Avro schema allows."))
                }
            }
            Layout::Protobuf(message) => message.write_message(self.bytes, writer),
            Layout::Json => {
                let text = str::from_utf8(self.bytes).ok().filter(|text| !text.trim().is_empty());
                let mut reader =
                    JsonReader::new(text.ok_or_else(|| bad("The text is not JSON."))?, JsonRules::default());
                reader.document_into(writer).map_err(|fault| fault.error())
            }
        }
    }
}

fn says_not_found(answer: &web::Answer) -> bool {
    let body = serde_json::from_slice::<Value>(&answer.body).unwrap_or_default();
    body["error_code"].as_u64().is_some_and(|code| NOT_FOUND.contains(&code))
}

pub(super) fn bad(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadFile, message)
}

pub(super) fn take_id(frame: &mut &[u8]) -> Option<SchemaId> {
    let (id, rest) = match frame.split_first()? {
        (0, rest) => {
            rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest))?
        }
        (1, rest) => {
            rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(Uuid::from_bytes(*id)), rest))?
        }
        _ => return None,
    };
    // Ids are positive 32-bit numbers. The registry answers others with an error that looks like an outage.
    if matches!(id, SchemaId::Number(number) if number > i32::MAX.cast_unsigned()) {
        return None;
    }
    *frame = rest;
    Some(id)
}

/// A count and that many indexes, as zigzag varints. A count of 0 stands for the first message.
fn take_path(frame: &mut &[u8], path: &mut Vec<usize>) -> Option<()> {
    let mut number = || {
        let len = 1 + frame.iter().take(5).position(|byte| byte & 0x80 == 0)?;
        let zigzag =
            frame.split_off(..len)?.iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7F));
        (zigzag & 1 == 0).then_some(zigzag >> 1)
    };
    path.clear();
    for _ in 0..number().filter(|count| *count <= NESTING_MAX)? {
        path.push(number()? as usize);
    }
    if path.is_empty() {
        path.push(0);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(mut frame: &[u8]) -> Option<(Vec<usize>, &[u8])> {
        let mut path = vec![9];
        take_path(&mut frame, &mut path).map(|()| (path, frame))
    }

    #[test]
    fn message_indexes_are_zigzag_varints() {
        assert_eq!(path(&[0, 7]), Some((vec![0], &[7][..])));
        assert_eq!(path(&[4, 2, 0x80, 0x01, 7]), Some((vec![1, 64], &[7][..])));
        for malformed in [&[][..], &[1], &[4, 2], &[2, 0x80], &[0xFE, 0xFF, 0xFF, 0xFF, 0x0F]] {
            assert_eq!(path(malformed), None);
        }
    }
}
