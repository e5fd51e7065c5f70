//! The dialect and the header of delimited text, from its first records.

use std::collections::{HashMap, HashSet};

use csv_nose::{Quote, Sniffer};
use moulin_types::{OptionValue, Options, Result};

use super::matcher::name_key;
use super::spelling::{self, is_missing};
use super::{Hints, refusal, with_option};
use crate::Target;
use crate::csv::{CsvOptions, Fields};

/// Others, such as the space, are too often a part of the values to be guessed.
const USUAL_DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_RECORDS: usize = 200;

pub(super) struct Layout {
    /// The file format, with SKIP_HEADER.
    pub options: Options,
    pub csv: CsvOptions,
    /// A name for each field. Empty without a header.
    pub header: Vec<String>,
    pub width: usize,
    /// The start of what stands above the header.
    pub title: Option<String>,
    /// A row of units below the header, which is skipped with it.
    pub units: Option<String>,
    pub skips_totals: Option<bool>,
}

struct Row {
    cells: Vec<String>,
    is_sound: bool,
    /// The lines up to its start and up to its end.
    lines: (usize, usize),
}

impl Row {
    fn filled(&self) -> impl Iterator<Item = &String> {
        self.cells.iter().filter(|cell| !cell.is_empty())
    }

    /// The number of fields up to the last that holds something.
    fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether it may be names: words, and perhaps the run of years that a table of statistics has.
    fn is_words(&self) -> bool {
        let years = self.filled().filter(|cell| is_typed(cell));
        let years: Option<Vec<u16>> =
            years.map(|cell| cell.parse().ok().filter(|year| (1900..2100).contains(year))).collect();
        years.is_some_and(|years| {
            years.len() != 1 && years.windows(2).all(|pair| pair[0].abs_diff(pair[1]) == 1)
        })
    }
}

fn is_typed(cell: &str) -> bool {
    spelling::is_typed(cell.as_bytes())
}

/// Whether `cell` is a word above nothing but numbers or dates.
fn heads_typed_values(cell: &str, index: usize, below: &[Row]) -> bool {
    let is_present = |cell: &str| !is_missing(cell.as_bytes());
    let mut values =
        below.iter().filter_map(|row| row.cells.get(index)).filter(|value| is_present(value)).peekable();
    is_present(cell) && !is_typed(cell) && values.peek().is_some() && values.all(|value| is_typed(value))
}

/// Whether the first of these rows has only such words, with gaps, as in `,,kg,EUR`.
fn starts_with_units(data: &[Row]) -> bool {
    let [first, below @ ..] = data else { return false };
    let mut cells = first.cells.iter().enumerate();
    first.cells.iter().any(String::is_empty)
        && cells.all(|(index, cell)| cell.is_empty() || heads_typed_values(cell, index, below))
}

/// The rows that are not blank. The last of a sample that is not the whole file may be cut short.
fn rows(options: &Options, sample: &[u8], is_whole: bool) -> Result<Vec<Row>> {
    let csv = CsvOptions::take(&mut options.clone())?;
    let (mut rows, mut fields, mut lines) = (Vec::new(), Fields::default(), 0);
    while fields.end < sample.len() && rows.len() < SAMPLE_RECORDS {
        let (start, lines_before) = (fields.end, lines);
        fields.read(&csv, sample, start);
        lines +=
            memchr::memchr_iter(csv.dialect.line_break(), &sample[start..fields.content_end]).count() + 1;
        let row = Row {
            cells: fields.values(&csv, sample),
            is_sound: fields.is_sound,
            lines: (lines_before, lines),
        };
        if row.extent() > 0 && (is_whole || fields.end < sample.len()) {
            rows.push(row);
        }
    }
    Ok(rows)
}

/// The most usual number of fields, and how many sound rows have it.
fn usual_width(rows: &[Row]) -> (usize, usize) {
    let mut counts = HashMap::new();
    rows.iter().filter(|row| row.is_sound).for_each(|row| *counts.entry(row.cells.len()).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(width, count)| (count, width)).unwrap_or_default()
}

impl Layout {
    pub fn sniff(sample: &[u8], is_whole: bool, hints: &Hints, table: &[Target]) -> Result<Self> {
        let options = dialect(sample, is_whole, hints)?;
        let rows = rows(&options, sample, is_whole)?;
        let header = match hints.header_line {
            None => find_header(&rows, table)?,
            Some(0) => None,
            Some(line) => Some((rows.iter().position(|row| row.lines.0 + 1 == line)).ok_or_else(|| {
                refusal(format!("No record starts at line {line}, which --header-line names."))
            })?),
        };
        let data = &rows[header.map_or(0, |header| header + 1)..];
        let mut names = header.map(|header| rows[header].cells.clone()).unwrap_or_default();
        // Fields at the end that have neither a name nor a value are left by a trailing delimiter.
        let most = if header.is_some() { names.len() } else { usual_width(data).0 };
        let extents = rows[header.unwrap_or(0)..].iter().map(Row::extent).filter(|extent| *extent <= most);
        let width = extents.max().unwrap_or(most);
        names.truncate(width);
        let units = data
            .first()
            .filter(|_| header.is_some() && hints.header_line.is_none() && starts_with_units(data));
        let last_skipped = units.or(header.map(|header| &rows[header]));
        let options = with_option(&options, "SKIP_HEADER", last_skipped.map_or(0, |row| row.lines.1))?;
        Ok(Self {
            csv: CsvOptions::take(&mut options.clone())?,
            options,
            header: names,
            units: units.and_then(|units| units.filled().next().cloned()),
            skips_totals: hints.skips_totals,
            width,
            title: header.filter(|header| *header > 0).and_then(|_| rows[0].filled().next().cloned()),
        })
    }

    /// A different name for each field.
    pub fn names(&self) -> Vec<String> {
        let mut taken = HashSet::new();
        let name = |index: usize| {
            let written = self.header.get(index).filter(|name| !name.is_empty());
            let base = written.map_or_else(
                || format!("C{}", index + 1),
                |name| name.split_whitespace().collect::<Vec<_>>().join(" "),
            );
            let numbered = (2..).map(|number| format!("{base}_{number}"));
            std::iter::once(base.clone())
                .chain(numbered)
                .find(|name| taken.insert(name_key(name)))
                .unwrap_or_default()
        };
        (0..self.width).map(name).collect()
    }
}

fn dialect(sample: &[u8], is_whole: bool, hints: &Hints) -> Result<Options> {
    let mut options = Options::default();
    options.insert("NULL_IF", OptionValue::List(vec![OptionValue::Text(String::new())]))?;
    let record_delimiter =
        if memchr::memchr(b'\n', sample).is_none() && sample.contains(&b'\r') { "\r" } else { "\n" };
    let usual = [
        ("TYPE", "CSV"),
        ("RECORD_DELIMITER", record_delimiter),
        ("FIELD_OPTIONALLY_ENCLOSED_BY", "\""),
        ("ESCAPE_UNENCLOSED_FIELD", "NONE"),
        ("SKIP_BLANK_LINES", "TRUE"),
    ];
    for (key, value) in usual {
        options = with_option(&options, key, value)?;
    }
    let sniffed = Sniffer::new().sniff_bytes(sample).ok().map(|metadata| metadata.dialect);
    // How many rows agree on having several fields.
    let agreement = |options: &Options| {
        let (width, count) = usual_width(&rows(options, sample, is_whole)?);
        Ok::<_, moulin_types::Error>(if width > 1 { count } else { 0 })
    };
    options = match &hints.delimiter {
        Some(delimiter) => with_option(&options, "FIELD_DELIMITER", delimiter)?,
        None => {
            // The library's choice stands unless another splits more rows evenly, as a header can show.
            let first = sniffed
                .as_ref()
                .map(|dialect| dialect.delimiter)
                .filter(|byte| USUAL_DELIMITERS.contains(byte));
            let mut best = (0, options.clone());
            for delimiter in first.into_iter().chain(USUAL_DELIMITERS) {
                let candidate = with_option(&options, "FIELD_DELIMITER", char::from(delimiter))?;
                let score = agreement(&candidate)?;
                if score > best.0 {
                    best = (score, candidate);
                }
            }
            best.1
        }
    };
    let delimiter = CsvOptions::take(&mut options.clone())?.dialect.field_delimiter;
    let is_single_quoted =
        sniffed.is_some_and(|dialect| dialect.quote == Quote::Some(b'\'')) && !sample.contains(&b'"');
    if is_padded(&String::from_utf8_lossy(sample), &delimiter) {
        options = with_option(&options, "TRIM_SPACE", true)?;
    }
    let mut alternatives = vec![("TRIM_SPACE", "TRUE"), ("ESCAPE", "\\")];
    alternatives.extend((delimiter == "\t").then_some(("FIELD_OPTIONALLY_ENCLOSED_BY", "NONE")));
    if is_single_quoted {
        let candidate = with_option(&options, "FIELD_OPTIONALLY_ENCLOSED_BY", "'")?;
        if rows(&candidate, sample, is_whole)?.iter().all(|row| row.is_sound)
            && agreement(&candidate)? >= agreement(&options)?
        {
            options = candidate;
        }
    }
    for (key, value) in alternatives {
        let candidate = with_option(&options, key, value)?;
        if agreement(&candidate)? > agreement(&options)? {
            options = candidate;
        }
    }
    Ok(options)
}

/// Whether a space follows every delimiter of the first line that has any, and some delimiter of each other.
fn is_padded(sample: &str, delimiter: &str) -> bool {
    let padded = format!("{delimiter} ");
    let mut lines = sample.split(['\n', '\r']).take(SAMPLE_RECORDS).filter(|line| line.contains(delimiter));
    lines.next().is_some_and(|first| first.matches(delimiter).count() == first.matches(&padded).count())
        && lines.all(|line| line.contains(&padded))
}

/// The row that names the columns, if any does.
fn find_header(rows: &[Row], table: &[Target]) -> Result<Option<usize>> {
    let mut filled: Vec<_> = rows.iter().map(|row| row.filled().count()).collect();
    filled.sort_unstable();
    let Some(&usual) = filled.get(filled.len() / 2) else { return Ok(None) };
    // Titles have fewer cells than the data.
    let first_full = rows.iter().position(|row| row.filled().count() >= usual).unwrap_or(0);

    let columns: HashSet<_> = table.iter().map(|column| name_key(&column.name)).collect();
    let names_columns = |row: &Row| {
        let named = row.filled().filter(|cell| columns.contains(&name_key(cell))).count();
        named * 2 >= row.filled().count().max(usual)
    };
    if let Some(header) = rows[..=first_full].iter().rposition(names_columns) {
        return Ok(Some(header));
    }
    let (candidate, below) = (&rows[first_full], &rows[first_full + 1..]);
    let is_surely_header =
        candidate.cells.iter().enumerate().any(|(index, cell)| heads_typed_values(cell, index, below));
    // A header may leave a column unnamed, and so have fewer cells too.
    let is_header_above = |above: &Row| {
        let count = above.filled().count();
        above.is_words() && count * 2 >= usual && (count > 1 || above.cells[0].is_empty())
    };
    match first_full.checked_sub(1) {
        _ if is_surely_header => Ok(Some(first_full)),
        Some(above)
            if is_header_above(&rows[above])
                && (!candidate.is_words() || rows[above].cells[0].is_empty()) =>
        {
            Ok(Some(above))
        }
        _ if candidate.is_words() => Ok(Some(first_full)),
        Some(_) if rows[0].is_words() => Err(refusal(format!(
            "Line {} has fewer fields than the lines below it, and no header follows. Give --header-line if it is \
             the header (0 if there is none), or --delimiter if the fields are split wrongly.",
            rows[0].lines.0 + 1
        ))),
        _ => Ok(None),
    }
}
