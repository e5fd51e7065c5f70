//! Protobuf messages to VARIANT, given the text of the schema that wrote them.

#[cfg(test)]
mod tests;
mod values;

use std::collections::HashMap;

use moulin_types::variant::VariantWriter;
use moulin_types::{Error, ErrorCode, Result};
use prost_reflect::{DynamicMessage, FileDescriptor, MessageDescriptor};
use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::Target;

const ROOT: &str = "registered schema.proto";

/// Files that a schema may import without a reference, because Confluent's registry has them built in.
const BUILT_IN: [(&str, &str); 4] = [
    (
        "confluent/meta.proto",
        r#"syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
           message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
           extend google.protobuf.FileOptions { Meta file_meta = 1088; }
           extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
           extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
           extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
           extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        r#"syntax = "proto3"; package confluent.type;
           message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"#,
    ),
    (
        "google/type/date.proto",
        r#"syntax = "proto3"; package google.type;
           message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"#,
    ),
    (
        "google/type/timeofday.proto",
        r#"syntax = "proto3"; package google.type;
           message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }"#,
    ),
];

/// A `.proto` file.
pub struct ProtobufSchema(FileDescriptor);

/// One of its message types.
pub struct ProtobufType(MessageDescriptor);

/// Imports come from here alone, never from the server's disk.
struct Sources(HashMap<String, String>);

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        GoogleFileResolver::new().open_file(name).or_else(|missing| match self.0.get(name) {
            Some(text) => File::from_source(name, text),
            None => Err(missing),
        })
    }
}

impl ProtobufSchema {
    /// `imports` has the name and text of every file that it imports, directly or not.
    pub fn parse(text: &str, imports: &[(&str, &str)]) -> Result<Self> {
        let files = BUILT_IN.iter().chain(imports).copied().chain([(ROOT, text)]);
        let sources = Sources(files.map(|(name, text)| (name.to_owned(), text.to_owned())).collect());
        let mut compiler = Compiler::with_file_resolver(sources);
        compiler.open_file(ROOT).map_err(|error| bad(format_args!("the schema is not valid: {error}")))?;
        let file = compiler.descriptor_pool().get_file_by_name(ROOT);
        file.map(Self).ok_or_else(|| Error::internal("a compiled schema is missing"))
    }

    /// `path` counts the file's messages, then those nested in that one, and so on, each from 0.
    pub fn message_type(&self, path: &[usize]) -> Result<ProtobufType> {
        let find = || {
            let (first, nested) = path.split_first()?;
            // The entry types that the compiler makes for maps are not in the text, and are not counted.
            nested.iter().try_fold(self.0.messages().nth(*first)?, |outer, index| {
                outer.child_messages().filter(|inner| !inner.is_map_entry()).nth(*index)
            })
        };
        find().map(ProtobufType).ok_or_else(|| bad(format_args!("the schema has no message at {path:?}")))
    }
}

impl ProtobufType {
    pub fn write_message(&self, bytes: &[u8], writer: &mut VariantWriter) -> Result<()> {
        values::write_message(&DynamicMessage::decode(self.0.clone(), bytes).map_err(bad)?, writer)
    }

    /// A column for each field.
    pub fn columns(&self) -> Vec<Target> {
        let fields = self.0.fields();
        fields
            .map(|field| Target {
                name: field.name().to_owned(),
                sql_type: values::sql_type(&field),
                nullable: true,
            })
            .collect()
    }
}

fn bad(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::BadFile, format!("Error parsing Protobuf: {cause}"))
}
