//! MATCH_BY_COLUMN_NAME: an object's members straight into typed columns.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use moulin_types::json::{JsonFault, JsonReader};
use moulin_types::variant::VariantWriter;
use moulin_types::{Error, Result};

use super::JsonOptions;
use super::column::{Column, Fault};
use super::key_order::{KeyOrder, LeadId, START};
use crate::{Decoded, Target};

pub(super) struct ByName {
    columns_by_name: HashMap<String, usize>,
    case_sensitive: bool,
    order: KeyOrder,
    /// The keys that no column has, in the order met, and as they are looked up.
    unmatched: Vec<String>,
    unmatched_keys: HashSet<String>,
}

impl ByName {
    pub fn new(targets: &[Target], case_sensitive: bool) -> Result<Self> {
        let mut columns_by_name = HashMap::default();
        for (index, Target { name, .. }) in targets.iter().enumerate() {
            if columns_by_name
                .insert(if case_sensitive { name.clone() } else { name.to_uppercase() }, index)
                .is_some()
            {
                return Err(Error::invalid(format_args!(
                    "column '{name}' differs from another only in case; use MATCH_BY_COLUMN_NAME = CASE_SENSITIVE"
                )));
            }
        }
        Ok(Self {
            columns_by_name,
            case_sensitive,
            order: KeyOrder::new(),
            unmatched: Vec::new(),
            unmatched_keys: HashSet::default(),
        })
    }

    /// The keys without a column since the last call.
    pub fn take_unmatched(&mut self) -> Vec<String> {
        if !self.unmatched.is_empty() {
            // A key that is predicted is not looked up, and so would not be noticed again.
            self.order = KeyOrder::new();
            self.unmatched_keys.clear();
        }
        std::mem::take(&mut self.unmatched)
    }

    /// Adds a value to every column, or fails having added to some.
    #[inline]
    pub fn read_record(
        &mut self,
        reader: &mut JsonReader,
        columns: &mut [Column],
        scratch: &mut VariantWriter,
        options: &JsonOptions,
    ) -> Result<(), Fault> {
        if reader.peek() != Some(b'{') {
            scratch.build(|writer| reader.value_into(writer))?;
            return Err(Fault::NotAnObject);
        }
        self.order.forget_if_full();
        let mut previous = Some(START);
        loop {
            let column = match previous.and_then(|previous| self.order.predict(previous, reader.rest())) {
                Some(lead) => {
                    reader.seek(reader.position() + lead.len);
                    previous = Some(lead.id);
                    lead.column
                }
                None if reader.rest().first() == Some(&b'}') => break,
                None => match self.read_lead(reader, &mut previous)? {
                    Some(column) => column,
                    None => break,
                },
            };
            let Some(column) = column.map(|index| &mut columns[index]) else {
                skip_value(reader, scratch)?;
                continue;
            };
            if std::mem::replace(&mut column.is_filled, true) {
                if !options.rules.allow_duplicate {
                    return Err(JsonFault::DuplicateKey.into());
                }
                column.builder.truncate(column.builder.len() - 1);
            }
            column.read_member(reader, scratch, options)?;
        }
        reader.seek(reader.position() + 1);
        let mut outcome = Ok(());
        for column in columns {
            if !std::mem::take(&mut column.is_filled)
                && let Err(fault) = column.append_null()
            {
                column.was_missing = true;
                outcome = outcome.and(Err(fault));
            }
        }
        outcome
    }

    /// Reads up to the next value and gives its column, if it has one; or stops at the closing brace.
    fn read_lead(
        &mut self,
        reader: &mut JsonReader,
        previous: &mut Option<LeadId>,
    ) -> Result<Option<Option<usize>>, JsonFault> {
        let (start, ahead) = (reader.position(), reader.rest());
        let goes_on = if *previous == Some(START) { reader.eat(b'{') } else { reader.end_member(b'}')? };
        if !goes_on || reader.peek() == Some(b'}') {
            return Ok(None);
        }
        let key = reader.key()?;
        let folded = if self.case_sensitive { Cow::Borrowed(key) } else { key.to_uppercase().into() };
        let column = self.columns_by_name.get(&*folded);
        if column.is_none()
            && self.unmatched.len() < Decoded::UNMATCHED_MAX
            && self.unmatched_keys.insert(folded.into_owned())
        {
            self.unmatched.push(key.to_owned());
        }
        reader.peek();
        *previous = self.order.learn(*previous, &ahead[..reader.position() - start], column.copied());
        Ok(Some(column.copied()))
    }
}

/// A value that no column wants must still be well formed.
fn skip_value(reader: &mut JsonReader, scratch: &mut VariantWriter) -> Result<(), JsonFault> {
    match reader.peek().ok_or(JsonFault::Incomplete)? {
        b'"' | b'\'' => reader.string().map(drop),
        b'{' | b'[' => scratch.build(|writer| reader.value_into(writer)).map(drop),
        _ => reader.scalar().map(drop),
    }
}
