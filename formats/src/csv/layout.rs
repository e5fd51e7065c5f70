//! Which field fills which target.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use moulin_types::{Error, ErrorCode, Result, SqlType};

use super::CsvOptions;
use super::lexer::Record;
use crate::{Block, Decoded, Shape, Target};

pub(super) struct Layout {
    pub targets: Vec<Target>,
    /// The field of each target, from 0.
    pub sources: Vec<Option<usize>>,
    /// How many fields a record must have, if that is checked.
    pub width: Option<usize>,
    /// The names in the header that no target has.
    pub unmatched: Vec<String>,
    by_name: Option<ByName>,
}

struct ByName {
    case_sensitive: bool,
    /// The header that the sources were found in.
    header: Option<Arc<[String]>>,
}

impl Layout {
    pub fn new(options: &CsvOptions, shape: &Shape) -> Result<Self> {
        match (shape, options.parse_header) {
            (Shape::ByName { targets, case_sensitive }, true) => Ok(Self {
                targets: targets.clone(),
                sources: vec![None; targets.len()],
                width: None,
                unmatched: Vec::new(),
                by_name: Some(ByName { case_sensitive: *case_sensitive, header: None }),
            }),
            (Shape::ByName { .. }, false) => {
                Err(Error::invalid("MATCH_BY_COLUMN_NAME needs PARSE_HEADER = TRUE for CSV"))
            }
            (Shape::Members(_), _) => Err(Error::internal("CSV records have no members")),
            (Shape::Positional(_), true) => Err(Error::invalid(
                "PARSE_HEADER = TRUE needs MATCH_BY_COLUMN_NAME; to pass over a header, use SKIP_HEADER = 1",
            )),
            (Shape::Positional(targets), false) => Ok(Self {
                targets: targets.clone(),
                sources: (0..targets.len()).map(Some).collect(),
                width: options.error_on_column_count_mismatch.then_some(targets.len()),
                unmatched: Vec::new(),
                by_name: None,
            }),
            (Shape::Raw { fields }, _) => {
                let sql_type = SqlType::Varchar { length: SqlType::VARCHAR_LENGTH_MAX };
                Ok(Self {
                    targets: fields
                        .iter()
                        .map(|n| Target { name: format!("${n}"), sql_type, nullable: true })
                        .collect(),
                    sources: fields.iter().map(|n| n.checked_sub(1)).collect(),
                    width: None,
                    unmatched: Vec::new(),
                    by_name: None,
                })
            }
        }
    }

    /// The layout for the header of the block's file, if this is not it.
    pub fn for_header(&self, options: &CsvOptions, block: &Block) -> Result<Option<Self>> {
        let (Some(by_name), Some(header)) = (&self.by_name, &block.header) else { return Ok(None) };
        if by_name.header.as_ref() == Some(header) {
            return Ok(None);
        }
        let key = |name: &str| self.key(name);
        // A name that occurs twice has no one field.
        let mut fields = HashMap::default();
        for (field, name) in header.iter().enumerate() {
            fields.entry(key(name)).and_modify(|field| *field = None).or_insert(Some(field));
        }
        let sources = self.targets.iter().map(|Target { name, .. }| match fields.get(&key(name)) {
            Some(None) => Err(Error::new(
                ErrorCode::BadFile,
                format!("Several fields of the header match column '{name}'"),
            )),
            field => Ok(field.copied().flatten()),
        });
        let mut known: HashSet<_> = self.targets.iter().map(|target| key(&target.name)).collect();
        let unmatched = header.iter().filter(|name| !name.is_empty() && known.insert(key(name)));
        Ok(Some(Self {
            targets: self.targets.clone(),
            sources: sources.collect::<Result<_>>()?,
            width: options.error_on_column_count_mismatch.then_some(header.len()),
            unmatched: unmatched.take(Decoded::UNMATCHED_MAX).cloned().collect(),
            by_name: Some(ByName { header: Some(Arc::clone(header)), ..*by_name }),
        }))
    }

    /// A name as it is matched.
    pub fn key(&self, name: &str) -> String {
        let folds = self.by_name.as_ref().is_some_and(|by_name| !by_name.case_sensitive);
        if folds { name.to_uppercase() } else { name.to_owned() }
    }

    /// The NOT NULL targets that the header lacks.
    pub fn missing(&self) -> Vec<usize> {
        let is_missing = |&target: &usize| self.sources[target].is_none() && !self.targets[target].nullable;
        (0..self.targets.len()).filter(is_missing).collect()
    }

    pub fn is_by_name(&self) -> bool {
        self.by_name.is_some()
    }

    /// Whether the record's syntax and field count are right.
    pub fn admits(&self, record: &Record) -> bool {
        record.fault.is_none() && self.width.is_none_or(|wanted| wanted == record.fields)
    }

    pub fn column_of(&self, field: usize) -> Option<usize> {
        self.sources.iter().position(|source| *source == Some(field))
    }
}
