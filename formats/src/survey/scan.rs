//! Reads every value of a file, on several threads.

use std::sync::Mutex;

use moulin_types::variant::{VariantColumn, VariantValue};
use moulin_types::{Error, Result, SqlType, TextFormats, excerpt, format};

use super::column::{Findings, is_year_first, would_change};
use super::layout::Layout;
use super::spelling::Style;
use super::tidy::RowKind;
use super::{Input, Matcher, refusal, would_be_changed};
use crate::csv::Fields;
use crate::infer::kind::{Kind, Profile};
use crate::infer::{Columns, Records};
use crate::{Block, FileFormat, Splitter, Target};

/// A smaller file is not worth a thread.
const THREAD_BYTES_MIN: u64 = 1 << 20;

/// Gives each block to one of the states, and returns them. The first has had the first block.
fn in_parallel<S: Clone + Send>(
    input: &Input,
    mut splitter: Splitter,
    blank: S,
    read: impl Fn(&mut S, &Block) -> Result<()> + Sync,
) -> Result<Vec<S>> {
    let threads = input.threads.min((input.bytes.size() / THREAD_BYTES_MIN) as usize).max(1);
    let mut states = vec![blank; threads];
    splitter.next_block()?.map_or(Ok(()), |block| read(&mut states[0], &block))?;
    // Taken away at the first error, which stops the other threads.
    let splitter = Mutex::new(Some(splitter));
    let lock = || splitter.lock().map_err(Error::internal);
    let next = || lock()?.as_mut().map_or(Ok(None), Splitter::next_block);
    let work = |state: &mut S| {
        let mut blocks = std::iter::from_fn(|| next().transpose());
        blocks
            .try_for_each(|block| read(state, &block?))
            .inspect_err(|_| drop(lock().map(|mut splitter| splitter.take())))
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = states.iter_mut().map(|state| scope.spawn(|| work(state))).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().map_err(|_| Error::internal("a reader stopped"))?)
    })?;
    Ok(states)
}

#[derive(Clone)]
pub(super) struct Scanned {
    pub columns: Vec<Findings>,
    pub has_untidy_rows: bool,
}

/// Reads delimited text.
pub(super) fn fields(
    input: &Input,
    format: &FileFormat,
    layout: &Layout,
    columns: Vec<Findings>,
) -> Result<Scanned> {
    let read = |scanned: &mut Scanned, block: &Block| {
        let (text, formats) = (block.bytes(), &**TextFormats::standard());
        check_encoding(text)?;
        let (padded, mut scratch) = (block.padded.as_slice(), Default::default());
        Fields::for_each(&layout.csv, block, |fields, start| {
            let kind = layout.classify(fields, text, start);
            if kind == RowKind::Totals {
                let row = excerpt(&text[start..fields.content_end]);
                return Err(refusal(format!(
                    "The row '{row}' looks like a sum of others. Give --totals skip or --totals keep."
                )));
            }
            scanned.has_untidy_rows |= matches!(kind, RowKind::Overhanging | RowKind::Filler);
            if matches!(kind, RowKind::Data | RowKind::Overhanging) {
                for (extent, column) in fields.extents().zip(&mut scanned.columns) {
                    if !(extent.is_empty() || column.is_settled()) {
                        column.observe_field(&padded[extent.start..], extent.len(), formats, &mut scratch);
                    }
                }
            }
            Ok(())
        })
    };
    layout.header.iter().try_for_each(|name| match name.contains(char::REPLACEMENT_CHARACTER) {
        true => Err(not_utf8(name)),
        false => Ok(()),
    })?;
    let mut parts =
        in_parallel(input, input.split(format)?, Scanned { columns, has_untidy_rows: false }, read)?;
    let mut whole = parts.remove(0);
    for part in parts {
        whole.has_untidy_rows |= part.has_untidy_rows;
        whole.columns.iter_mut().zip(part.columns).for_each(|(column, other)| column.merge(other));
    }
    Ok(whole)
}

fn check_encoding(text: &[u8]) -> Result<()> {
    let Err(fault) = simdutf8::compat::from_utf8(text) else { return Ok(()) };
    let at = fault.valid_up_to();
    let start =
        memchr::memrchr2(b'\n', b'\r', &text[..at]).map_or(0, |end| end + 1).max(at.saturating_sub(40));
    Err(not_utf8(&excerpt(&text[start..=at])))
}

fn not_utf8(near: &str) -> Error {
    refusal(format!(
        "The text is not valid in its encoding at '{near}'. UTF-8 is the default; give another with --encoding, such \
         as WINDOWS1252 for a file that Excel saved in Western Europe or the Americas."
    ))
}

/// Reads a format whose records name their fields. `None` if the file has no records.
pub(super) fn members(input: &Input, format: &FileFormat, matcher: &Matcher) -> Result<Option<Columns>> {
    let splitter = input.split(format)?;
    let mut whole = Columns::ignoring_case(true);
    if let Some(declared) = splitter.columns() {
        let mut doubtful = Vec::new();
        for Target { name, sql_type, .. } in declared {
            whole.entry(name)?.profile.add(Kind::Declared(*sql_type));
            match matcher.column(0, name).map(|column| column.sql_type) {
                Some(target) if narrows(*sql_type, target) => {
                    return Err(would_be_changed(name, &format!("{sql_type} values"), target));
                }
                Some(target) if may_change(*sql_type, target) => doubtful.push((name.clone(), target)),
                _ => {}
            }
        }
        if !doubtful.is_empty() {
            in_parallel(input, splitter, (), |_, block| check_members(format, block, &doubtful))?;
        }
        return Ok(Some(whole));
    }
    let read = |(columns, rows, first_error): &mut (Columns, usize, Option<Error>), block: &Block| {
        let (_, decoded) = Records::new(format).decode(block)?;
        let known = columns.all.len();
        // The block's names as they first come, each with its column's type and the kinds of its values.
        let (mut members, mut places) = (Vec::new(), foldhash::HashMap::default());
        for record in VariantColumn::new(decoded.batch.column(0)).iter().flatten() {
            for (name, value) in record.as_object().into_iter().flat_map(|object| object.iter()) {
                let place = *places.entry(name).or_insert_with(|| {
                    let target = matcher.column(0, name).map(|column| column.sql_type);
                    members.push((name, target, Profile::default()));
                    members.len() - 1
                });
                let ((_, target, profile), value) = (&mut members[place], value.get());
                let is_settled = matches!(value, VariantValue::Text(_))
                    && profile.has_text()
                    && target.is_none_or(|target| matches!(target, SqlType::Varchar { .. }));
                if !is_settled && let Some(kind) = member_kind(name, &value, *target)? {
                    profile.add(kind);
                }
            }
        }
        for (name, _, profile) in members {
            columns.entry(name)?.profile.merge(profile);
        }
        columns.order_as_written(known, block.bytes());
        *rows += decoded.batch.num_rows();
        if first_error.is_none() {
            *first_error = decoded.bad().next().transpose()?.map(|bad| bad.error);
        }
        Ok(())
    };
    let (mut total, mut error) = (0, None);
    for (columns, rows, first_error) in in_parallel(input, splitter, (whole.clone(), 0, None), read)? {
        whole.merge(columns)?;
        (total, error) = (total + rows, error.or(first_error));
    }
    if total == 0 { error.map_or(Ok(None), Err) } else { Ok(Some(whole)) }
}

/// Fails if a column of the given type would change a value of the field with that name.
fn check_members(format: &FileFormat, block: &Block, fields: &[(String, SqlType)]) -> Result<()> {
    let (_, decoded) = Records::new(format).decode(block)?;
    for record in VariantColumn::new(decoded.batch.column(0)).iter().flatten() {
        for (name, value) in record.as_object().into_iter().flat_map(|object| object.iter()) {
            if let Some((_, target)) = fields.iter().find(|(field, _)| field == name) {
                member_kind(name, &value.get(), Some(*target))?;
            }
        }
    }
    Ok(())
}

fn member_kind(name: &str, value: &VariantValue, target: Option<SqlType>) -> Result<Option<Kind>> {
    let formats = TextFormats::standard();
    let Some(mut kind) = Kind::of_variant(value, formats) else { return Ok(None) };
    let mut is_changed = false;
    if let VariantValue::Text(text) = value {
        let text = text.as_bytes();
        if matches!(kind, Kind::Date | Kind::Timestamp | Kind::Zoned) && !is_year_first(text) {
            // JSON is not rewritten, so a date that may have its day first stays text.
            let [american, european] = Style::BOTH.map(|style| {
                let mut out = Vec::new();
                style.respell(text, &mut out).map(|_| out)
            });
            if european.is_some() && american != european {
                is_changed = matches!(target, Some(SqlType::Date | SqlType::Timestamp { .. }));
                kind = Kind::Text;
            }
        }
        let is_typed = |target: &SqlType| !matches!(target, SqlType::Varchar { .. });
        is_changed |= target
            .filter(is_typed)
            .is_some_and(|target| would_change(Kind::of_field(text, formats), text, target));
    }
    let written = || match value {
        VariantValue::Scalar(scalar) => format::to_text(scalar.sql_type, &scalar.value, formats),
        VariantValue::Text(text) => excerpt(text.as_bytes()).into_owned(),
        _ => String::new(),
    };
    // A number is written out only if it has a chance of not fitting.
    is_changed |= match (kind, target) {
        (Kind::Number { scale: own, .. }, Some(SqlType::Number { scale, .. })) => own > scale,
        (Kind::Number { .. } | Kind::Float, Some(SqlType::Boolean)) => !matches!(&*written(), "0" | "1"),
        (Kind::Number { .. }, Some(target)) => would_change(kind, &[], target),
        (Kind::Float, Some(target @ SqlType::Number { .. })) => {
            would_change(kind, written().as_bytes(), target)
        }
        _ => false,
    };
    match target.filter(|_| is_changed) {
        Some(target) => Err(would_be_changed(name, &format!("'{}'", written()), target)),
        None => Ok(Some(kind)),
    }
}

/// Whether a column of type `to` rounds or cuts values of type `from`, rather than refusing them.
fn narrows(from: SqlType, to: SqlType) -> bool {
    match (from, to) {
        (SqlType::Number { scale: from, .. }, SqlType::Number { scale: to, .. }) => from > to,
        (SqlType::Float, SqlType::Number { .. }) | (SqlType::Timestamp { .. }, SqlType::Date) => true,
        _ => false,
    }
}

/// Whether it takes the values of type `from` to tell if a column of type `to` changes any.
fn may_change(from: SqlType, to: SqlType) -> bool {
    use SqlType::{Boolean, Date, Float, Number, Time, Timestamp, Varchar};
    matches!(
        (from, to),
        (Varchar { .. }, Number { .. })
            | (Varchar { .. } | Number { .. }, Float | Date | Time { .. } | Timestamp { .. })
            | (Number { .. } | Float, Boolean)
    )
}
