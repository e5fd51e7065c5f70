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

/// Keys that never repeat must not fill memory.
const OTHER_KEYS_MAX: usize = 4096;

pub(super) struct ByName {
    columns_by_name: HashMap<String, usize>,
    case_sensitive: bool,
    /// Set for the members of a transform, where no key may repeat, whether or not it has a column. Each such key
    /// then gets a number past the columns', and here the last record that had it.
    other_keys: Option<Vec<u64>>,
    records: u64,
    /// For each column, a later one that takes the same member.
    twins: Vec<Option<usize>>,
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
        Ok(Self::with(columns_by_name, case_sensitive, vec![None; targets.len()]))
    }

    pub fn of_members(targets: &[Target]) -> Self {
        let (mut columns_by_name, mut twins) = (HashMap::default(), vec![None; targets.len()]);
        for (index, Target { name, .. }) in targets.iter().enumerate().rev() {
            twins[index] = columns_by_name.insert(name.clone(), index);
        }
        Self { other_keys: Some(Vec::new()), ..Self::with(columns_by_name, true, twins) }
    }

    fn with(
        columns_by_name: HashMap<String, usize>,
        case_sensitive: bool,
        twins: Vec<Option<usize>>,
    ) -> Self {
        Self {
            columns_by_name,
            case_sensitive,
            other_keys: None,
            records: 0,
            twins,
            order: KeyOrder::new(),
            unmatched: Vec::new(),
            unmatched_keys: HashSet::default(),
        }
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
        self.forget_other_keys_if_many();
        self.records += 1;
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
            let Some(index) = column.filter(|index| *index < columns.len()) else {
                if let (Some(number), Some(other_keys)) = (column, &mut self.other_keys)
                    && std::mem::replace(&mut other_keys[number - columns.len()], self.records)
                        == self.records
                {
                    return Err(JsonFault::DuplicateKey.into());
                }
                skip_value(reader, scratch)?;
                continue;
            };
            if self.twins[index].is_some() {
                self.read_twins(index, reader, columns, scratch, options)?;
            }
            let column = &mut columns[index];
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

    /// Gives the next value to the twins of a column, and goes back to its start.
    #[inline(never)]
    fn read_twins(
        &self,
        column: usize,
        reader: &mut JsonReader,
        columns: &mut [Column],
        scratch: &mut VariantWriter,
        options: &JsonOptions,
    ) -> Result<(), Fault> {
        let start = reader.position();
        for twin in std::iter::successors(self.twins[column], |twin| self.twins[*twin]) {
            columns[twin].is_filled = true;
            columns[twin].read_member(reader, scratch, options)?;
            reader.seek(start);
        }
        Ok(())
    }

    #[inline]
    fn forget_other_keys_if_many(&mut self) {
        if let Some(other_keys) = self.other_keys.as_mut().filter(|keys| keys.len() > OTHER_KEYS_MAX) {
            other_keys.clear();
            self.columns_by_name.retain(|_, number| *number < self.twins.len());
            self.order = KeyOrder::new();
        }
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
        let key_start = reader.position();
        reader.key()?;
        reader.peek();
        let end = reader.position();
        let lead = &ahead[..end - start];
        if let Some(known) = self.order.recall(*previous, lead) {
            *previous = Some(known.id);
            return Ok(Some(known.column));
        }
        reader.seek(key_start);
        let column = self.column_of(reader.key()?);
        reader.seek(end);
        *previous = self.order.learn(*previous, lead, column);
        Ok(Some(column))
    }

    fn column_of(&mut self, key: &str) -> Option<usize> {
        let folded = if self.case_sensitive { Cow::Borrowed(key) } else { key.to_uppercase().into() };
        if let Some(column) = self.columns_by_name.get(&*folded) {
            return Some(*column);
        }
        if let Some(other_keys) = &mut self.other_keys {
            let number = self.twins.len() + other_keys.len();
            other_keys.push(0);
            self.columns_by_name.insert(key.to_owned(), number);
            return Some(number);
        }
        if self.unmatched.len() < Decoded::UNMATCHED_MAX && self.unmatched_keys.insert(folded.into_owned()) {
            self.unmatched.push(key.to_owned());
        }
        None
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
