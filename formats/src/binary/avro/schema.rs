//! An Avro schema, reduced to what decoding needs.

use std::sync::Arc;

use foldhash::HashMap;
use moulin_types::{Error, ErrorCode, Result, SqlType, TimestampKind, excerpt};
use serde_json::{Map, Value};

use crate::Target;
use crate::binary::meaning::{MICROS, MILLIS, Meaning, NANOS};

/// A place in [`AvroSchema::nodes`], which lets a type contain itself.
pub(super) type NodeId = usize;

/// A writer's schema. Cheap to clone.
#[derive(Clone, Debug)]
pub struct AvroSchema {
    pub(super) nodes: Arc<[Node]>,
    pub(super) root: NodeId,
    columns: Arc<[Target]>,
}

#[derive(Debug)]
pub(super) enum Node {
    Null,
    Scalar(Wire, Meaning),
    Enum(Vec<String>),
    Record(Vec<(String, NodeId)>),
    Array(NodeId),
    Map(NodeId),
    Union(Vec<NodeId>),
}

/// How a scalar is stored. The first four are read as integers, and the others as bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wire {
    Byte,
    Varint,
    Float,
    Double,
    Counted,
    Fixed(usize),
}

#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    named: HashMap<String, NodeId>,
}

impl AvroSchema {
    /// `referenced` holds the schemas that define names which this one uses, each after those that it uses itself.
    pub fn parse(json: &str, referenced: &[&str]) -> Result<Self> {
        let mut parser = Parser::default();
        let mut root = 0;
        for text in referenced.iter().chain([&json]) {
            root = parser.node(&serde_json::from_str(text).map_err(invalid)?, "")?;
        }
        let mut schema = Self { nodes: parser.nodes.into(), root, columns: Arc::default() };
        let column = |(name, node): &(String, NodeId)| {
            let sql_type = match schema.nodes[schema.without_null(*node).map_or(*node, |(_, inner)| inner)] {
                Node::Scalar(_, meaning) => meaning.sql_type(),
                Node::Enum(_) | Node::Null => SqlType::TEXT,
                _ => SqlType::Variant,
            };
            let is_null = |node: &NodeId| matches!(schema.nodes[*node], Node::Null);
            let nullable =
                is_null(node) || matches!(&schema.nodes[*node], Node::Union(all) if all.iter().any(is_null));
            Target { name: name.clone(), sql_type, nullable }
        };
        schema.columns = schema.fields().unwrap_or_default().iter().map(column).collect();
        Ok(schema)
    }

    /// The fields of the top-level record, if there is one.
    pub fn columns(&self) -> &[Target] {
        &self.columns
    }

    pub(super) fn fields(&self) -> Option<&[(String, NodeId)]> {
        if let Node::Record(fields) = &self.nodes[self.root] { Some(fields) } else { None }
    }

    /// For a union of null and one other type: which branch is null, and the other type.
    pub(super) fn without_null(&self, node: NodeId) -> Option<(u8, NodeId)> {
        let Node::Union(branches) = &self.nodes[node] else { return None };
        match branches[..] {
            [null, other] if matches!(self.nodes[null], Node::Null) => Some((0, other)),
            [other, null] if matches!(self.nodes[null], Node::Null) => Some((1, other)),
            _ => None,
        }
    }
}

impl Parser {
    /// The JSON parser has bounded the depth.
    fn node(&mut self, json: &Value, namespace: &str) -> Result<NodeId> {
        let node = match json {
            Value::String(name) => return self.by_name(name, &Map::new(), namespace),
            Value::Array(branches) => {
                let branches =
                    branches.iter().map(|branch| self.node(branch, namespace)).collect::<Result<Vec<_>>>()?;
                if branches.iter().any(|branch| matches!(self.nodes[*branch], Node::Union(_))) {
                    return Err(invalid("a union holds a union"));
                }
                Node::Union(branches)
            }
            Value::Object(object) => match member(object, "type")? {
                Value::String(kind) => match kind.as_str() {
                    "record" | "error" | "enum" | "fixed" => return self.define(kind, object, namespace),
                    "array" => Node::Array(self.node(member(object, "items")?, namespace)?),
                    "map" => Node::Map(self.node(member(object, "values")?, namespace)?),
                    name => return self.by_name(name, object, namespace),
                },
                inner => return self.node(inner, namespace),
            },
            _ => return Err(invalid("a type is not a name, a list or an object")),
        };
        Ok(self.add(node))
    }

    fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn by_name(&mut self, name: &str, attributes: &Map<String, Value>, namespace: &str) -> Result<NodeId> {
        let (wire, plain) = match name {
            "null" => return Ok(self.add(Node::Null)),
            "boolean" => (Wire::Byte, Meaning::Boolean),
            "int" | "long" => (Wire::Varint, Meaning::INTEGER),
            "float" => (Wire::Float, Meaning::Float32),
            "double" => (Wire::Double, Meaning::Float64),
            "bytes" => (Wire::Counted, Meaning::Binary),
            "string" => (Wire::Counted, Meaning::Text),
            _ => {
                let found = self.named.get(&full_name(namespace, name)).or_else(|| self.named.get(name));
                let unknown = || invalid(format_args!("type '{}' is not defined", excerpt(name.as_bytes())));
                return found.copied().ok_or_else(unknown);
            }
        };
        Ok(self.add(Node::Scalar(wire, logical_type(attributes, wire, plain).unwrap_or(plain))))
    }

    fn define(&mut self, kind: &str, object: &Map<String, Value>, namespace: &str) -> Result<NodeId> {
        let text = |key| object.get(key).and_then(Value::as_str);
        let list = |key| {
            member(object, key)?.as_array().ok_or_else(|| invalid(format_args!("'{key}' is not a list")))
        };
        let name = full_name(text("namespace").unwrap_or(namespace), text("name").unwrap_or_default());
        let id = self.add(Node::Record(Vec::new()));
        self.named.insert(name.clone(), id);
        self.nodes[id] = match kind {
            "enum" => {
                let symbols = list("symbols")?.iter().map(|symbol| symbol.as_str().map(str::to_owned));
                Node::Enum(symbols.collect::<Option<_>>().ok_or_else(|| invalid("a symbol is not text"))?)
            }
            "fixed" => {
                let size =
                    member(object, "size")?.as_u64().ok_or_else(|| invalid("a size is not a count"))?;
                let wire = Wire::Fixed(size as usize);
                Node::Scalar(wire, logical_type(object, wire, Meaning::Binary).unwrap_or(Meaning::Binary))
            }
            _ => {
                let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let field = |field: &Value| {
                    let name = field["name"].as_str().ok_or_else(|| invalid("a field has no name"))?;
                    Ok((name.to_owned(), self.node(&field["type"], namespace)?))
                };
                Node::Record(list("fields")?.iter().map(field).collect::<Result<_>>()?)
            }
        };
        Ok(id)
    }
}

/// One that is unknown, or does not suit the stored type, is passed over, as the specification says.
fn logical_type(attributes: &Map<String, Value>, wire: Wire, plain: Meaning) -> Option<Meaning> {
    let count = |key| u32::try_from(attributes.get(key)?.as_u64()?).ok();
    let name = attributes.get("logicalType")?.as_str()?;
    let (what, unit) = name.rsplit_once('-').unwrap_or_default();
    let unit = [("millis", MILLIS), ("micros", MICROS), ("nanos", NANOS)]
        .into_iter()
        .find(|(known, _)| *known == unit);
    Some(match (name, wire, unit) {
        ("decimal", ..) if plain == Meaning::Binary => {
            Meaning::Decimal { precision: count("precision")?, scale: count("scale").unwrap_or(0) }
        }
        ("big-decimal", Wire::Counted, _) if plain == Meaning::Binary => Meaning::BigDecimal,
        ("uuid", Wire::Fixed(16), _) => Meaning::Uuid,
        ("duration", Wire::Fixed(12), _) => Meaning::Interval,
        ("date", Wire::Varint, _) => Meaning::Date,
        (_, Wire::Varint, Some((_, unit))) => match what {
            "time" => Meaning::Time { unit },
            "timestamp" => Meaning::Timestamp { kind: TimestampKind::Ltz, unit },
            "local-timestamp" => Meaning::Timestamp { kind: TimestampKind::Ntz, unit },
            _ => return None,
        },
        _ => return None,
    })
}

fn full_name(namespace: &str, name: &str) -> String {
    if namespace.is_empty() || name.contains('.') { name.to_owned() } else { format!("{namespace}.{name}") }
}

fn member<'a>(object: &'a Map<String, Value>, key: &str) -> Result<&'a Value> {
    object.get(key).ok_or_else(|| invalid(format_args!("'{key}' is missing")))
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::BadFile, format!("The Avro schema is not valid: {cause}."))
}
