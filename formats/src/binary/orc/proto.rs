//! The parts of `orc_proto.proto` that reading needs.

use prost::Message;

#[derive(Message)]
pub(super) struct PostScript {
    #[prost(uint64, tag = "1")]
    pub footer_length: u64,
    #[prost(int32, tag = "2")]
    pub compression: i32,
    #[prost(uint64, optional, tag = "3")]
    pub compression_block_size: Option<u64>,
    #[prost(bytes = "vec", optional, tag = "8000")]
    pub magic: Option<Vec<u8>>,
}

#[derive(Message)]
pub(super) struct Footer {
    #[prost(message, repeated, tag = "3")]
    pub stripes: Vec<StripeInformation>,
    #[prost(message, repeated, tag = "4")]
    pub types: Vec<Type>,
    #[prost(uint64, optional, tag = "6")]
    pub rows: Option<u64>,
    #[prost(message, repeated, tag = "7")]
    pub statistics: Vec<ColumnStatistics>,
    #[prost(bytes = "vec", optional, tag = "10")]
    pub encryption: Option<Vec<u8>>,
}

#[derive(Message)]
pub(super) struct StripeInformation {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(uint64, tag = "2")]
    pub index_length: u64,
    #[prost(uint64, tag = "3")]
    pub data_length: u64,
    #[prost(uint64, tag = "4")]
    pub footer_length: u64,
    #[prost(uint64, tag = "5")]
    pub rows: u64,
}

#[derive(Message)]
pub(super) struct Type {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(uint32, repeated, tag = "2")]
    pub subtypes: Vec<u32>,
    #[prost(bytes = "vec", repeated, tag = "3")]
    pub field_names: Vec<Vec<u8>>,
    #[prost(uint32, tag = "5")]
    pub precision: u32,
    #[prost(uint32, tag = "6")]
    pub scale: u32,
}

#[derive(Message)]
pub(super) struct ColumnStatistics {
    #[prost(uint64, tag = "1")]
    pub values: u64,
    #[prost(message, optional, tag = "4")]
    pub strings: Option<StringStatistics>,
    #[prost(message, optional, tag = "8")]
    pub binaries: Option<BinaryStatistics>,
}

#[derive(Message)]
pub(super) struct StringStatistics {
    #[prost(sint64, tag = "3")]
    pub total_length: i64,
}

#[derive(Message)]
pub(super) struct BinaryStatistics {
    #[prost(sint64, tag = "1")]
    pub total_length: i64,
}

#[derive(Message)]
pub(super) struct StripeFooter {
    #[prost(message, repeated, tag = "1")]
    pub streams: Vec<Stream>,
    #[prost(message, repeated, tag = "2")]
    pub columns: Vec<ColumnEncoding>,
    #[prost(string, tag = "3")]
    pub writer_timezone: String,
}

#[derive(Message)]
pub(super) struct Stream {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(uint32, tag = "2")]
    pub column: u32,
    #[prost(uint64, tag = "3")]
    pub length: u64,
}

#[derive(Message)]
pub(super) struct ColumnEncoding {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(uint32, tag = "2")]
    pub dictionary_size: u32,
}
