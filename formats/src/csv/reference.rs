//! The slowest, plainest reading of a whole file, for tests to hold the real one to. It shares the
//! options and the value parsers with it, and nothing else.

use moulin_types::{ColumnBuilder, ErrorCode, TextFormats, Value};

use super::CsvOptions;
use crate::Target;
use crate::testing::{Loaded, Rejection};

#[derive(Default)]
struct Cell {
    start: usize,
    /// Where the delimiter after it starts.
    end: usize,
    enclosed: bool,
    /// Each byte, and whether an escape protects it from trimming.
    value: Vec<(u8, bool)>,
    written: Vec<u8>,
}

struct Line {
    start: usize,
    cells: Vec<Cell>,
    /// The offset and the field of the first fault of syntax.
    fault: Option<(usize, usize)>,
}

#[derive(PartialEq)]
enum State {
    Start,
    Plain,
    Enclosed,
    Closed,
}

/// Reads the record at `*at`, and moves past it.
fn read_line(options: &CsvOptions, text: &[u8], at: &mut usize) -> Line {
    let dialect = &options.dialect;
    let length = |delimiter: &str, at: usize| {
        if text[at..].starts_with(delimiter.as_bytes()) { delimiter.len() } else { 0 }
    };
    let field_length = |at| length(&dialect.field_delimiter, at);
    let record_length = |at| match dialect.record_delimiter.as_str() {
        "\n" => length("\n", at).max(length("\r\n", at)),
        other => length(other, at),
    };
    let mut line = Line { start: *at, cells: Vec::new(), fault: None };
    let (mut cell, mut state) = (Cell { start: *at, ..Cell::default() }, State::Start);
    loop {
        let (here, field) = (*at, line.cells.len());
        let (byte, next) = (text.get(here).copied(), text.get(here + 1).copied());
        let is_open = state == State::Enclosed;
        let ends_record = byte.is_none() || (record_length(here) > 0 && !(is_open && dialect.multi_line));
        if ends_record || (field_length(here) > 0 && !is_open) {
            if is_open {
                line.fault.get_or_insert((if byte.is_none() { cell.start } else { here }, field));
            }
            while dialect.trim_space
                && !cell.enclosed
                && matches!(cell.value.last(), Some((b' ' | b'\t', false)))
            {
                cell.value.pop();
                cell.written.pop();
            }
            line.cells.push(Cell { end: here, ..cell });
            if ends_record {
                *at += record_length(here);
                return line;
            }
            *at += field_length(here);
            (cell, state) = (Cell { start: *at, ..Cell::default() }, State::Start);
            continue;
        }
        let is_trimmed = dialect.trim_space && matches!(byte, Some(b' ' | b'\t'));
        let mut literal = 0;
        match state {
            State::Start if is_trimmed => cell.start += 1,
            State::Closed if is_trimmed => {}
            State::Start if byte == dialect.quote => (cell.enclosed, state) = (true, State::Enclosed),
            State::Start | State::Closed => {
                if state == State::Closed {
                    line.fault.get_or_insert((here, field));
                }
                state = State::Plain;
                continue;
            }
            State::Enclosed if byte == dialect.quote && next == byte => literal = 1,
            State::Enclosed if byte == dialect.quote => state = State::Closed,
            State::Enclosed if byte == dialect.escape_enclosed && (next == byte || next == dialect.quote) => {
                literal = 1;
            }
            State::Plain if byte == dialect.escape_unenclosed && next == byte => literal = 1,
            State::Plain if byte == dialect.escape_unenclosed && field_length(here + 1) > 0 => {
                literal = field_length(here + 1);
            }
            State::Plain if byte == dialect.escape_unenclosed && record_length(here + 1) > 0 => {
                if dialect.multi_line {
                    literal = record_length(here + 1);
                } else {
                    line.fault.get_or_insert((here + 1, field));
                }
            }
            State::Plain | State::Enclosed => {
                cell.value.push((text[here], false));
                cell.written.push(text[here]);
            }
        }
        if literal > 0 {
            cell.value.extend(text[here + 1..=here + literal].iter().map(|byte| (*byte, true)));
            cell.written.extend(&text[here..=here + literal]);
        }
        *at += 1 + literal;
    }
}

fn read_value(options: &CsvOptions, target: &Target, cell: Option<&Cell>) -> Result<Value, ErrorCode> {
    let null = |code| if target.nullable { Ok(Value::Null) } else { Err(code) };
    let Some(cell) = cell else { return null(ErrorCode::NullInNotNull) };
    let mut value: Vec<u8> = cell.value.iter().map(|(byte, _)| *byte).collect();
    let spelled = if cell.enclosed { &value } else { &cell.written };
    if options.null_if.iter().any(|null| null.as_bytes() == spelled)
        || (value.is_empty() && !cell.enclosed && options.empty_field_as_null)
    {
        return null(if value.is_empty() { ErrorCode::EmptyInNotNull } else { ErrorCode::NullInNotNull });
    }
    if options.replace_invalid_characters {
        value = String::from_utf8_lossy(&value).into_owned().into_bytes();
    }
    let mut builder = ColumnBuilder::new(target.sql_type, TextFormats::standard(), 1);
    builder.append_text(&value).map_err(|fault| fault.error(target.sql_type, &value).code())?;
    Ok(Value::at(target.sql_type, &builder.finish(), 0))
}

/// The row, or the offset, column and code of the record's fault.
fn read_row(
    options: &CsvOptions,
    targets: &[Target],
    line: &Line,
) -> Result<Vec<Value>, (usize, usize, ErrorCode)> {
    if let Some((at, field)) = line.fault {
        return Err((at, field, ErrorCode::BadEnclosure));
    }
    let (found, wanted) = (line.cells.len(), targets.len());
    if options.error_on_column_count_mismatch && found != wanted {
        let code = match (line.start, found < wanted) {
            (0, _) => ErrorCode::ColumnCount,
            (_, true) => ErrorCode::EndOfRecord,
            (_, false) => ErrorCode::UnexpectedDelimiter,
        };
        return Err((line.cells[found.min(wanted) - 1].end, found.min(wanted - 1), code));
    }
    let values = targets.iter().enumerate().map(|(column, target)| {
        let cell = line.cells.get(column);
        read_value(options, target, cell)
            .map_err(|code| (cell.map_or(line.start, |cell| cell.start), column, code))
    });
    values.collect()
}

pub fn load(options: &CsvOptions, targets: &[Target], text: &[u8]) -> Loaded {
    let line_break = if options.dialect.record_delimiter == "\r" { b'\r' } else { b'\n' };
    let (mut loaded, mut at) = (Loaded::default(), 0);
    while at < text.len() {
        let line = read_line(options, text, &mut at);
        let is_trimmed = |byte: &u8| options.dialect.trim_space && b" \t".contains(byte);
        if options.skip_blank_lines
            && line.cells.len() == 1
            && text[line.start..line.cells[0].end].iter().all(is_trimmed)
        {
            continue;
        }
        let record = (loaded.rows.len() + loaded.rejections.len()) as u64;
        match read_row(options, targets, &line) {
            Ok(row) => loaded.rows.push(row),
            Err((offset, column, code)) => {
                let own_line = text[line.start..offset].rsplit(|byte| *byte == line_break).next().unwrap();
                loaded.rejections.push(Rejection {
                    record,
                    line: 1 + text[..offset].iter().filter(|byte| **byte == line_break).count() as u64,
                    character: 1 + own_line.iter().filter(|byte| !(0x80..0xC0).contains(*byte)).count()
                        as u64,
                    column: Some(column).filter(|column| *column < targets.len()),
                    bytes: line.start..at,
                    code,
                });
            }
        }
    }
    loaded
}
