//! Delimited text.
//!
//! The lexer defines the syntax. The index finds the same fields with vector instructions for the usual
//! dialects, and leaves to the lexer each record that it cannot vouch for.

mod boundaries;
mod column;
mod decoder;
mod explain;
mod fields;
mod index;
mod layout;
mod lexer;
mod mistakes;
mod options;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

pub(crate) use boundaries::CsvBoundaries;
pub(crate) use decoder::CsvDecoder;
pub(crate) use fields::Fields;
pub(crate) use options::CsvOptions;
