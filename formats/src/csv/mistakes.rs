//! Finds the option that would mend a bad record, mostly by reading it again in other dialects.

use moulin_types::{Error, ErrorCode, Result, TextFormats, ValueFault, excerpt};

use super::CsvOptions;
use super::column::Misfit;
use super::layout::Layout;
use super::lexer::{Dialect, Record};
use crate::Block;
use crate::hint::{for_other_type, for_value};
use crate::property::escaped;

const USUAL_DELIMITERS: [&str; 4] = [",", ";", "\t", "|"];
/// Longer records get no hint.
const RECORD_BYTES_MAX: usize = 1 << 20;
/// How far below a title a header is looked for.
const TITLE_RECORDS_MAX: usize = 20;
pub(super) const CARRIAGE_RETURN_HINT: &str =
    "If lines end in a carriage return alone, set RECORD_DELIMITER = '\\r'";

/// A rejected record.
pub(super) struct Suspect<'a> {
    pub options: &'a CsvOptions,
    pub layout: &'a Layout,
    pub raw: &'a [u8],
    pub record: &'a Record,
    pub is_first: bool,
}

impl Suspect<'_> {
    /// For a record whose syntax or field count is wrong.
    pub fn hint_for_shape(&self) -> Option<String> {
        let dialect = &self.options.dialect;
        let content = &self.raw[..self.record.content_end];
        if self.record.escapes_delimiter {
            return Some(
                "An escape character turned a delimiter of this record into data; if that was not meant, set \
                 ESCAPE_UNENCLOSED_FIELD = NONE"
                    .to_owned(),
            );
        }
        if content.is_empty() {
            return Some("To pass over blank lines, set SKIP_BLANK_LINES = TRUE".to_owned());
        }
        if content.iter().all(|byte| *byte == b' ') {
            return Some(
                "To pass over lines of spaces, set SKIP_BLANK_LINES = TRUE TRIM_SPACE = TRUE".to_owned(),
            );
        }
        if has_lone_return(dialect, content) {
            return Some(CARRIAGE_RETURN_HINT.to_owned());
        }
        let has_spare_delimiter = self.layout.width.is_some_and(|wanted| wanted + 1 == self.record.fields)
            && content.ends_with(dialect.field_delimiter.as_bytes());
        let is_open = |quote| memchr::memchr_iter(quote, content).count() % 2 == 1;
        (for_other_type(content, "CSV"))
            .or_else(|| other_dialect(dialect, self.raw, |record| self.layout.admits(record)))
            .or_else(|| self.heading())
            .or_else(|| {
                let hint = if has_spare_delimiter {
                    "If each record ends in a delimiter, set ERROR_ON_COLUMN_COUNT_MISMATCH = FALSE"
                } else if dialect.quote.is_none() && is_open(b'"') {
                    "If fields are quoted, set FIELD_OPTIONALLY_ENCLOSED_BY = '\"'"
                } else {
                    return None;
                };
                Some(hint.to_owned())
            })
    }

    pub fn hint_for_value(&self, misfit: Misfit, value: &[u8], formats: &TextFormats) -> Option<String> {
        let fault = misfit.fault?;
        if fault == ValueFault::InvalidUtf8 {
            return Some(encoding_hint(self.options));
        }
        let target = &self.layout.targets[misfit.column as usize];
        let dialect = &self.options.dialect;
        let unquoted = match *value.trim_ascii() {
            [quote @ (b'"' | b'\''), .., last] if quote == last && dialect.quote != Some(quote) => {
                Some(format!("If fields are quoted, set {}", enclosure(quote)))
            }
            [b'"', .., b'"'] if value[0] != b'"' => {
                Some("If spaces stand before quotes, set TRIM_SPACE = TRUE".to_owned())
            }
            _ => None,
        };
        // Where fields are not counted, a wrong delimiter shows only as one long value.
        let is_unsplit = self.record.fields == 1 && self.layout.targets.len() > 1;
        unquoted
            .or_else(|| for_other_type(self.raw, "CSV"))
            .or_else(|| {
                is_unsplit.then(|| other_dialect(dialect, self.raw, |record| record.fields > 1)).flatten()
            })
            .or_else(|| self.heading())
            .or_else(|| for_value(fault, target.sql_type, value, formats))
    }

    /// Whether the record is a header or a title.
    fn heading(&self) -> Option<String> {
        if self.layout.is_by_name() || self.raw.len() > RECORD_BYTES_MAX {
            return None;
        }
        let (mut names, mut words, mut filled) = (0, 0, 0);
        let mut targets = self.layout.targets.iter();
        self.options.dialect.record(self.raw, 0, |field| {
            let text = &self.raw[field.start..field.end];
            let name = targets.next().map(|target| target.name.as_bytes());
            names += usize::from(name.is_some_and(|name| name.eq_ignore_ascii_case(text.trim_ascii())));
            words += usize::from(text.len() > 1 && (text[0].is_ascii_alphabetic() || text[0] == b'#'));
            filled += usize::from(!text.is_empty());
        });
        let is_header = names * 2 > filled || (self.is_first && filled > 1 && words == self.record.fields);
        let is_title = self.is_first && (words, filled) == (1, 1) && self.layout.targets.len() > 1;
        if is_header && self.is_first {
            Some(format!("If this line is a header, set SKIP_HEADER = {}", self.options.skip_header + 1))
        } else {
            let hint =
                "If a title or a header stands above the data, set SKIP_HEADER to their number of lines";
            (is_header || is_title).then(|| hint.to_owned())
        }
    }
}

/// The options under which `raw` is one record that `suits`.
pub(super) fn other_dialect(
    dialect: &Dialect,
    raw: &[u8],
    suits: impl Fn(&Record) -> bool,
) -> Option<String> {
    let (_, options) = alternatives(dialect, raw).find(|(other, _)| {
        let record = other.record(raw, 0, drop);
        record.fault.is_none() && record.end == raw.len() && suits(&record)
    })?;
    Some(format!("The record can be read with {options}"))
}

pub(super) fn encoding_hint(options: &CsvOptions) -> String {
    format!(
        "If the file is not in {}, set ENCODING, for example to 'WINDOWS1252'; to load it as it is, set \
         REPLACE_INVALID_CHARACTERS = TRUE",
        options.encoding.name
    )
}

/// Whether a line, without its end, seems to be several that end in carriage returns.
pub(super) fn has_lone_return(dialect: &Dialect, line: &[u8]) -> bool {
    let line = line.trim_ascii_end();
    if !dialect.record_delimiter.ends_with('\n') || memchr::memchr(b'\r', line).is_none() {
        return false;
    }
    let by_returns =
        Dialect { record_delimiter: "\r".to_owned(), quote: dialect.quote.or(Some(b'"')), ..dialect.clone() };
    line.get(by_returns.record(line, 0, drop).end).is_some_and(|next| *next != b'\n')
}

/// Refuses a header that would leave a column NULL only through a mistake in the format. `block` starts its file.
pub(super) fn check_header(options: &CsvOptions, layout: &Layout, block: &Block) -> Result<()> {
    let Some(header) = block.header.as_ref().filter(|_| !layout.unmatched.is_empty()) else { return Ok(()) };
    let absent = layout.targets.iter().zip(&layout.sources).filter(|(_, source)| source.is_none());
    let absent: foldhash::HashSet<_> = absent.map(|(target, _)| layout.key(&target.name)).collect();
    let count_absent = |dialect: &Dialect, text: &[u8], start: usize| {
        let mut count = 0;
        let record = dialect.record(text, start, |field| {
            count += usize::from(absent.contains(&layout.key(&excerpt(&text[field.start..field.end]))));
        });
        (count, record.end)
    };
    let refuse = |cause: String| {
        Err(Error::new(ErrorCode::BadFile, format!("The header does not name the table's columns. {cause}")))
    };

    let line = header.join(&options.dialect.field_delimiter);
    let is_unsplit = header.len() == 1 || absent.len() == layout.targets.len();
    let mended = alternatives(&options.dialect, line.as_bytes())
        .filter(|(dialect, _)| is_unsplit || dialect.field_delimiter == options.dialect.field_delimiter)
        .map(|(dialect, written)| (count_absent(&dialect, line.as_bytes(), 0).0, written))
        .reduce(|best, next| if next.0 > best.0 { next } else { best });
    if let Some((1.., written)) = mended {
        return refuse(format!("It can be read with {written}"));
    }
    if absent.len() < layout.targets.len() {
        return Ok(());
    }
    if let Some(hint) = for_other_type(line.as_bytes(), "CSV") {
        return refuse(hint);
    }
    let mut start = 0;
    for _ in 0..TITLE_RECORDS_MAX {
        let (count, end) = count_absent(&options.dialect, block.bytes(), start);
        if count >= absent.len().min(2) && count > 0 {
            let lines = block.lines_in(0..end) + 1;
            return refuse(format!(
                "Line {lines} does: remove the title above it, or load by position with SKIP_HEADER = {lines}"
            ));
        }
        start = end;
    }
    Ok(())
}

/// The dialects that differ in ways that `text` gives reason to try, nearest first, each with its options in SQL.
fn alternatives<'a>(dialect: &'a Dialect, text: &'a [u8]) -> impl Iterator<Item = (Dialect, String)> + 'a {
    let text = if text.len() > RECORD_BYTES_MAX { &[] } else { text };
    let holds = |part: &[u8]| memchr::memmem::find(text, part).is_some();
    let others = USUAL_DELIMITERS.into_iter().filter(move |other| *other != dialect.field_delimiter);
    let delimiters =
        std::iter::once(None).chain(others.filter(move |other| holds(other.as_bytes())).map(Some));
    let quotes =
        [b'"', b'\''].into_iter().filter(move |&quote| dialect.quote != Some(quote) && holds(&[quote]));
    let quotes = std::iter::once(None).chain(quotes.map(Some));
    let extras = [
        Some(Extra::Nothing),
        (!dialect.trim_space && holds(b" ")).then_some(Extra::TrimSpace),
        (dialect.escape_enclosed.is_none() && holds(b"\\\"")).then_some(Extra::Escape),
    ];
    let changes = extras.into_iter().flatten().flat_map(move |extra| {
        let quotes = quotes.clone();
        delimiters
            .clone()
            .flat_map(move |delimiter| quotes.clone().map(move |quote| (delimiter, quote, extra)))
    });
    changes.skip(1).map(|(delimiter, quote, extra)| {
        let (mut other, mut written) = (dialect.clone(), Vec::new());
        if let Some(delimiter) = delimiter {
            other.field_delimiter = delimiter.to_owned();
            written.push(format!("FIELD_DELIMITER = '{}'", escaped(delimiter)));
        }
        if let Some(quote) = quote {
            other.quote = Some(quote);
            written.push(enclosure(quote));
        }
        match extra {
            Extra::Nothing => {}
            Extra::TrimSpace => {
                other.trim_space = true;
                written.push("TRIM_SPACE = TRUE".to_owned());
            }
            Extra::Escape => {
                other.escape_enclosed = Some(b'\\');
                written.push(r"ESCAPE = '\\'".to_owned());
            }
        }
        (other, written.join(" "))
    })
}

#[derive(Clone, Copy)]
enum Extra {
    Nothing,
    TrimSpace,
    Escape,
}

fn enclosure(quote: u8) -> String {
    format!("FIELD_OPTIONALLY_ENCLOSED_BY = '{}'", if quote == b'"' { "\"" } else { "''" })
}
