//! Blocks of typed records to batches, in any shape.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, BooleanArray, new_null_array};
use foldhash::{HashMap, HashSet};
use moulin_types::variant::{VariantColumn, VariantWriter};
use moulin_types::{ColumnBuilder, Error, ErrorCode, Form, Result, SqlType, TextFormats};
use parking_lot::Mutex;

use super::fit::{Fitter, Flaws, check_not_null};
use super::options::BinaryOptions;
use super::records::{Records, objects_of};
use super::saved::{Saver, restore};
use super::scribe::Style;
use super::values::{Kind, Values};
use crate::shape::{batch_of, whole_record_targets};
use crate::{Decoded, Shape, Target};

pub(crate) struct BinaryDecoder {
    targets: Arc<[Target]>,
    /// Without them, each record is the value of the one target.
    names: Option<Arc<Names>>,
    /// The only keys that anybody will look for in such a record.
    keys: Option<HashSet<String>>,
    fitter: Fitter,
}

/// The targets that each name fills.
struct Names {
    targets: HashMap<String, Vec<usize>>,
    case_sensitive: bool,
    /// MATCH_BY_COLUMN_NAME, as against the members that a transform names.
    is_matching: bool,
}

/// The values for each target, if the records have any.
#[derive(Default)]
struct Picked {
    columns: Vec<Option<Values>>,
    unmatched: Vec<String>,
    missing: Vec<usize>,
}

impl BinaryDecoder {
    pub fn new(options: &BinaryOptions, shape: &Shape, formats: &TextFormats) -> Result<Self> {
        let (targets, names) = match shape {
            Shape::ByName { targets, case_sensitive } => {
                (targets.clone(), Some(Names::new(targets, *case_sensitive, true)?))
            }
            Shape::Members(targets) => (targets.clone(), Some(Names::new(targets, true, false)?)),
            _ => (whole_record_targets(shape, options.kind.name())?, None),
        };
        let (style, is_matching) = (Style::of(options), matches!(shape, Shape::ByName { .. }));
        let fitter = Fitter {
            style,
            formats: formats.clone(),
            trim_space: is_matching && options.trim_space,
            null_if: if is_matching { options.null_if.clone() } else { Vec::new() },
            keeps_json_null: names.is_none() || !(is_matching || style.omits_nulls),
            is_cast: !is_matching,
            rounded: Vec::new(),
            scratch: VariantWriter::default(),
        };
        Ok(Self { targets: targets.into(), names: names.map(Arc::new), keys: None, fitter })
    }

    pub fn read_only(&mut self, keys: &[String]) {
        self.keys = Some(keys.iter().cloned().collect());
    }

    pub fn decode(&mut self, records: &Arc<dyn Records>) -> Result<Decoded> {
        let (rows, mut flaws) = (records.count(), Flaws::new());
        let picked = match (&self.names, records.columns(), &self.keys) {
            (Some(names), Some(columns), _) => self.pick_columns(names, records.as_ref(), columns)?,
            (None, _, _) if self.targets.is_empty() => Picked::whole(records.read(&[]).map(|_| None)?),
            (None, Some(columns), Some(keys)) => {
                let wanted: Vec<_> =
                    (0..columns.len()).filter(|at| keys.contains(&columns[*at].name)).collect();
                Picked::whole(Some(objects_of(records.as_ref(), &wanted)?))
            }
            (None, _, _) => Picked::whole(Some(records.whole()?)),
            (Some(_), None, _) => {
                let record = Target { name: String::new(), sql_type: SqlType::Variant, nullable: true };
                let variants = self.fitter.fit(&records.whole()?, rows, (0, &record), &mut flaws)?;
                flaws.values_mut().for_each(|(column, _)| *column = None);
                self.pick_members(&variants, &mut flaws)
            }
        };
        let records = Arc::clone(records);
        let raw = self.json_of(move || records.whole());
        self.finish(picked, rows, flaws, raw)
    }

    /// `records` is a VARIANT column, which is NULL where a record has one of `flaws`.
    pub fn decode_variants(&mut self, records: &ArrayRef, flaws: Vec<(u32, Error)>) -> Result<Decoded> {
        let whole = Values::of_variants(records);
        let raw = self.json_of(move || Ok(whole.clone()));
        self.finish_variants(records, flaws, raw)
    }

    /// Decodes the JSON that rejected records were saved as.
    pub fn decode_saved(&mut self, saved: &[&[u8]]) -> Result<Decoded> {
        let mut records = ColumnBuilder::new(SqlType::Variant, &self.fitter.formats, saved.len());
        let mut flaws = Vec::new();
        for (record, json) in (0..).zip(saved) {
            if let Err(error) =
                records.variants().append_with(|writer| restore(json, self.fitter.style, writer))
            {
                records.append_null();
                flaws.push((record, error));
            }
        }
        let saved: Vec<_> = saved.iter().map(|json| json.to_vec()).collect();
        self.finish_variants(&records.finish(), flaws, move |record| Ok(saved[record as usize].clone()))
    }

    fn finish_variants(
        &mut self,
        records: &ArrayRef,
        flaws: Vec<(u32, Error)>,
        raw: impl Fn(u32) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Result<Decoded> {
        let mut flaws = flaws.into_iter().map(|(record, error)| (record, (None, error))).collect();
        let picked = self.pick_members(records, &mut flaws);
        self.finish(picked, records.len(), flaws, raw)
    }

    fn pick_columns(&self, names: &Names, records: &dyn Records, columns: &[Target]) -> Result<Picked> {
        let mut picked = Picked { columns: vec![None; self.targets.len()], ..Picked::default() };
        let (mut wanted, mut filled) = (Vec::new(), Vec::new());
        for (place, Target { name, .. }) in columns.iter().enumerate() {
            match names.targets_of(name) {
                [] => picked.note_unmatched(name),
                targets => {
                    wanted.push(place);
                    filled.push(targets);
                }
            }
        }
        for (values, targets) in records.read(&wanted)?.into_iter().zip(filled) {
            for &target in targets {
                if picked.columns[target].replace(values.clone()).is_some() {
                    return Err(ambiguous(ErrorCode::BadFile, &self.targets[target]));
                }
            }
        }
        let is_missing = |at: &usize| picked.columns[*at].is_none() && !self.targets[*at].nullable;
        picked.missing = (0..self.targets.len()).filter(is_missing).collect();
        Ok(picked)
    }

    /// For records that each have members of their own.
    fn pick_members(&self, records: &ArrayRef, flaws: &mut Flaws) -> Picked {
        let Some(names) = &self.names else { return Picked::whole(Some(Values::of_variants(records))) };
        let column = |_| ColumnBuilder::new(SqlType::Variant, &self.fitter.formats, records.len());
        let (mut columns, mut picked) = (Vec::from_iter(self.targets.iter().map(column)), Picked::default());
        for (row, record) in VariantColumn::new(records).iter().enumerate() {
            let object = record.and_then(|record| record.as_object());
            if object.is_none() && names.is_matching {
                flaws.entry(row as u32).or_insert_with(|| (None, not_an_object()));
            }
            for (name, member) in object.into_iter().flat_map(|object| object.iter()) {
                let targets = names.targets_of(name);
                if targets.is_empty() {
                    picked.note_unmatched(name);
                }
                for &target in targets {
                    if columns[target].len() > row {
                        let error = ambiguous(ErrorCode::BadValue, &self.targets[target]);
                        flaws.entry(row as u32).or_insert((Some(target), error));
                    } else if member.is_json_null() && !self.fitter.keeps_json_null {
                        columns[target].append_null();
                    } else {
                        columns[target].variants().append(member);
                    }
                }
            }
            for (target, column) in columns.iter_mut().enumerate().filter(|(_, column)| column.len() == row) {
                column.append_null();
                if object.is_some() && !self.targets[target].nullable && !picked.missing.contains(&target) {
                    picked.missing.push(target);
                }
            }
        }
        picked.columns =
            columns.iter_mut().map(|column| Some(Values::of_variants(&column.finish()))).collect();
        picked
    }

    fn finish(
        &mut self,
        picked: Picked,
        rows: usize,
        mut flaws: Flaws,
        raw: impl Fn(u32) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Result<Decoded> {
        let mut arrays = Vec::with_capacity(self.targets.len());
        let stored_pages = picked.columns.iter().flatten().filter_map(Values::stored_page).collect();
        for ((index, target), values) in self.targets.iter().enumerate().zip(picked.columns) {
            let array = match values {
                Some(values) => self.fitter.fit(&values, rows, (index, target), &mut flaws)?,
                None => new_null_array(&target.sql_type.arrow_type(Form::Narrow), rows),
            };
            if !target.nullable {
                check_not_null(&array, index, &mut flaws);
            }
            arrays.push(array);
        }
        let mut batch = batch_of(&self.targets, arrays, rows)?;
        if !flaws.is_empty() {
            let mut is_good = vec![true; rows];
            flaws.keys().for_each(|row| is_good[*row as usize] = false);
            batch = arrow::compute::filter_record_batch(&batch, &BooleanArray::from(is_good))?;
        }
        let flaws = flaws.into_iter().map(|(record, (column, error))| (record, column, error)).collect();
        let mut decoded = Decoded::of_rows(batch, rows as u64, flaws, raw);
        decoded.stored_pages = stored_pages;
        decoded.rounded = std::mem::take(&mut self.fitter.rounded);
        if self.names.as_ref().is_some_and(|names| names.is_matching) {
            (decoded.unmatched, decoded.missing) = (picked.unmatched, picked.missing);
        }
        Ok(decoded)
    }

    /// A rejected record's raw bytes are all of it as JSON. Its other columns are read only if that is asked for.
    fn json_of<W: Fn() -> Result<Values> + Send + Sync + 'static>(
        &self,
        whole: W,
    ) -> impl Fn(u32) -> Result<Vec<u8>> + Send + Sync + 'static + use<W> {
        let (names, targets, style) = (self.names.clone(), Arc::clone(&self.targets), self.fitter.style);
        let read = move || {
            let mut whole = whole()?;
            if let (Some(names), Kind::Struct(fields)) = (&names, &mut whole.kind) {
                let as_loaded = |(name, values): &(String, Values)| match names.targets_of(name) {
                    [target, ..] => {
                        (name.clone(), values.for_column(targets[*target].sql_type, !names.is_matching))
                    }
                    [] => (name.clone(), values.clone()),
                };
                *fields = fields.iter().map(as_loaded).collect();
            }
            Ok(whole)
        };
        let (records, saver) = (OnceLock::new(), Mutex::new(Saver::default()));
        move |record| {
            let records = records.get_or_init(&read).as_ref().map_err(Error::clone)?;
            saver.lock().save(records, record as usize, style)
        }
    }
}

impl Names {
    fn new(targets: &[Target], case_sensitive: bool, is_matching: bool) -> Result<Self> {
        let mut names = Self { targets: HashMap::default(), case_sensitive, is_matching };
        for (index, Target { name, .. }) in targets.iter().enumerate() {
            let filled = names
                .targets
                .entry(if case_sensitive { name.clone() } else { name.to_uppercase() })
                .or_default();
            filled.push(index);
            if is_matching && filled.len() > 1 {
                return Err(Error::invalid(format_args!(
                    "column '{name}' differs from another only in case; use MATCH_BY_COLUMN_NAME = CASE_SENSITIVE"
                )));
            }
        }
        Ok(names)
    }

    fn targets_of(&self, name: &str) -> &[usize] {
        let targets =
            if self.case_sensitive { self.targets.get(name) } else { self.targets.get(&name.to_uppercase()) };
        targets.map_or(&[], Vec::as_slice)
    }
}

impl Picked {
    fn whole(records: Option<Values>) -> Self {
        Self { columns: vec![records], ..Self::default() }
    }

    fn note_unmatched(&mut self, name: &str) {
        if self.unmatched.len() < Decoded::UNMATCHED_MAX && !self.unmatched.iter().any(|noted| noted == name)
        {
            self.unmatched.push(name.to_owned());
        }
    }
}

fn not_an_object() -> Error {
    Error::new(ErrorCode::BadValue, "MATCH_BY_COLUMN_NAME needs each record to have named fields")
}

fn ambiguous(code: ErrorCode, target: &Target) -> Error {
    let message = format!(
        "More than one field matches column '{}'. If they differ in case, use MATCH_BY_COLUMN_NAME = CASE_SENSITIVE.",
        target.name
    );
    Error::new(code, message)
}
