//! Snowflake's types and values, and the one set of kernels between text and values that loading,
//! `CAST` and output share.
//!
//! A column is an Arrow array with its [`SqlType`] beside it. Numbers and timestamps have a narrow and
//! a wide [`Form`]; no result depends on which one a column is in.

mod builder;
pub mod calendar;
pub mod cast;
pub mod decimal;
mod error;
mod fault;
pub mod form;
pub mod format;
pub mod json;
mod name;
mod options;
pub mod packed;
pub mod parse;
mod rows;
mod sql_type;
mod stored_page;
#[cfg(test)]
mod testing;
mod text_formats;
mod thread_safety;
mod value;
pub mod variant;
mod views;
pub mod xml;

pub use builder::ColumnBuilder;
pub use error::{Error, ErrorCode, Result, excerpt};
pub use fault::ValueFault;
pub use form::Form;
pub use format::FormatModel;
pub use name::{ObjectName, quote_identifier, quote_text};
pub use options::{OptionValue, Options};
pub use rows::{ResultColumn, Rows};
pub use sql_type::{SqlType, TimestampKind};
pub use stored_page::StoredPage;
pub use text_formats::{BinaryFormat, TextFormats};
pub use value::{Timestamp, TypedValue, Value};
pub use views::view_of;
