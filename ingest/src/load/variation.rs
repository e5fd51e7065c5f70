//! Records that need a recipe a little different from their pipe's.
//!
//! They are set apart as loads of their own, so that their rejects are replayed as they were first tried.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use moulin_types::json::{JsonReader, JsonRules};
use moulin_types::variant::{Variant, VariantColumn, VariantWriter};
use moulin_types::{OptionValue, Options, Result};

use super::options::MatchByName;
use super::records::{Records, Values};
use super::table::TablePlan;

/// In the format of a [`Variation::Blank`], a record whose every field is NULL.
const BLANK_CSV: &[u8] = br"\N";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Variation {
    /// The records name none of the columns with these field ids, which therefore take their defaults.
    Lacking(Vec<u32>),
    /// They have no value, which CSV has no way to spell.
    Blank,
}

impl Variation {
    const NONE: Self = Self::Lacking(Vec::new());

    /// `None` if the pipe's own plan will do.
    pub fn plan(&self, plan: &TablePlan) -> Result<Option<TablePlan>> {
        let mut recipe = plan.recipe.clone();
        match self {
            Self::Lacking(fields) if fields.is_empty() => return Ok(None),
            Self::Lacking(fields) => recipe.fills.retain(|fill| !fields.contains(&fill.field_id)),
            Self::Blank => {
                recipe.format = Options::default();
                recipe
                    .format
                    .insert("ERROR_ON_COLUMN_COUNT_MISMATCH", OptionValue::Word("FALSE".to_owned()))?;
            }
        }
        TablePlan::new(&plan.context, plan.table.clone(), recipe).map(Some)
    }
}

/// The records by their variation, or `None` if none of them has one.
pub(super) fn sort<'a>(
    plan: &TablePlan,
    records: &Records<'a>,
) -> Result<Option<Vec<(Variation, Records<'a>)>>> {
    let mut groups: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    let defaulted = defaulted_columns(plan);
    if !defaulted.is_empty() {
        let is_exact = plan.recipe.match_by_name == MatchByName::CaseSensitive;
        for_each_value(&records.values, |index, value| {
            let lacking = value.and_then(Variant::as_object).map(|object| {
                let names = |name: &String| {
                    object.iter().any(|(key, _)| key == name || (!is_exact && same_letters(key, name)))
                };
                defaulted.iter().filter(|(_, name)| !names(name)).map(|(field, _)| *field).collect()
            });
            groups.entry(Variation::Lacking(lacking.unwrap_or_default())).or_default().push(index);
        });
    } else if plan.format().is_csv() && !records.blanks.is_empty() {
        for index in 0..records.positions.len() {
            let variation =
                if records.blanks.binary_search(&index).is_ok() { Variation::Blank } else { Variation::NONE };
            groups.entry(variation).or_default().push(index as u32);
        }
    }
    if groups.keys().all(|variation| *variation == Variation::NONE) {
        return Ok(None);
    }
    let mut refused = records.refused.clone();
    let subsets = groups.into_iter().map(|(variation, indexes)| {
        let subset =
            Records { refused: std::mem::take(&mut refused), ..subset(records, indexes, &variation)? };
        Ok((variation, subset))
    });
    subsets.collect::<Result<_>>().map(Some)
}

/// The field ids and names of the columns that are filled by name and have a default. Every load gives
/// a sequence's value to a row that has none.
fn defaulted_columns(plan: &TablePlan) -> Vec<(u32, String)> {
    let is_filled = |field| plan.recipe.fills.iter().any(|fill| fill.field_id == field);
    let columns = plan.table.columns().iter().filter(|_| plan.recipe.match_by_name != MatchByName::None);
    let columns = columns
        .filter(|column| column.default.is_some() && !column.has_sequence() && is_filled(column.field_id));
    columns.map(|column| (column.field_id, column.name.clone())).collect()
}

fn same_letters(key: &str, name: &str) -> bool {
    key.eq_ignore_ascii_case(name)
        || (!(key.is_ascii() && name.is_ascii()) && key.to_uppercase() == name.to_uppercase())
}

/// Text that is not JSON is `None`. The decoder will reject it.
fn for_each_value(values: &Values, mut visit: impl FnMut(u32, Option<Variant>)) {
    match values {
        Values::Variants(values) => {
            (0..).zip(VariantColumn::new(values).iter()).for_each(|(index, value)| visit(index, value))
        }
        Values::Text(values) => {
            // As lenient as any format, so that no record that loads is taken for a bad one.
            let (rules, mut writer) =
                (JsonRules { allow_duplicate: true, ..JsonRules::default() }, VariantWriter::default());
            for (index, value) in (0..).zip(values) {
                let text = String::from_utf8_lossy(value);
                visit(
                    index,
                    writer.build(|writer| JsonReader::new(&text, rules).document_into(writer)).ok().flatten(),
                );
            }
        }
    }
}

fn subset<'a>(records: &Records<'a>, indexes: Vec<u32>, variation: &Variation) -> Result<Records<'a>> {
    let indexes = UInt32Array::from(indexes);
    let places = || indexes.values().iter().map(|index| *index as usize);
    let some_of = |array: &ArrayRef| match indexes.len() == array.len() {
        true => Ok(Arc::clone(array)),
        false => take(array, &indexes, None),
    };
    Ok(Records {
        source: records.source.clone(),
        values: match &records.values {
            _ if *variation == Variation::Blank => Values::Text(vec![BLANK_CSV; indexes.len()]),
            Values::Text(values) => Values::Text(places().map(|place| values[place]).collect()),
            Values::Variants(values) => Values::Variants(some_of(values)?),
        },
        columns: records.columns.clone(),
        positions: places().map(|place| records.positions[place]).collect(),
        metadata: records.metadata.as_ref().map(some_of).transpose()?,
        refused: Vec::new(),
        blanks: Vec::new(),
    })
}
