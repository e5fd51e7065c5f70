//! Prints a result as it arrives, as a table, CSV or JSON.

use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use serde_json::value::RawValue;

use super::client::{Answer, Column, Row};

/// A table needs its rows in memory to size its columns, so a long result prints as several.
const TABLE_ROWS_MAX: usize = 10_000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// Whoever was reading the output has closed it.
#[derive(Debug)]
pub struct ReaderGone;

impl std::fmt::Display for ReaderGone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the output was closed")
    }
}

pub fn print(out: &mut impl Write, answer: Answer, format: Format) -> Result<()> {
    write_answer(out, answer, format).map_err(|error| match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == io::ErrorKind::BrokenPipe => error.context(ReaderGone),
        _ => error,
    })
}

fn write_answer(out: &mut impl Write, answer: Answer, format: Format) -> Result<()> {
    let Answer { columns, chunks } = answer;
    let mut count = 0;
    let mut page = Vec::new();
    match format {
        Format::Table => {}
        Format::Csv => csv_line(out, columns.iter().map(|column| Some(column.name.as_str())))?,
        Format::Json => write!(out, "[")?,
    }
    for chunk in chunks {
        for row in chunk? {
            match format {
                Format::Table => {
                    if page.len() == TABLE_ROWS_MAX {
                        table(out, &columns, std::mem::take(&mut page))?;
                    }
                    page.push(row);
                }
                Format::Csv => csv_line(out, row.iter().map(Option::as_deref))?,
                Format::Json => {
                    write!(out, "{}\n  ", if count == 0 { "" } else { "," })?;
                    json_object(out, &columns, &row)?;
                }
            }
            count += 1;
        }
    }
    match format {
        Format::Table => {
            table(out, &columns, page)?;
            writeln!(out, "{count} {}", if count == 1 { "row" } else { "rows" })?;
        }
        Format::Csv => {}
        Format::Json => writeln!(out, "{}]", if count == 0 { "" } else { "\n" })?,
    }
    Ok(out.flush()?)
}

/// Loaded text must not be able to drive the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            control if control.is_control() && control != '\n' => shown.extend(control.escape_default()),
            plain => shown.push(plain),
        }
    }
    shown
}

fn table(out: &mut impl Write, columns: &[Column], rows: Vec<Row>) -> Result<()> {
    let mut table = Table::new();
    table
        .load_preset(presets::ASCII_FULL_CONDENSED)
        .set_header(columns.iter().map(|column| printable(&column.name)));
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell.as_deref().unwrap_or("NULL"))));
    }
    for (shown, column) in table.column_iter_mut().zip(columns) {
        if matches!(column.type_name.as_str(), "fixed" | "real") {
            shown.set_cell_alignment(CellAlignment::Right);
        }
    }
    Ok(writeln!(out, "{table}")?)
}

/// NULL is an empty field and the empty string is `""`, which is how COPY tells them apart.
fn csv_line<'a>(out: &mut impl Write, cells: impl Iterator<Item = Option<&'a str>>) -> Result<()> {
    for (index, cell) in cells.enumerate() {
        write!(out, "{}", if index == 0 { "" } else { "," })?;
        match cell {
            Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r', '\\']) => {
                write!(out, "\"{}\"", text.replace('"', "\"\""))?;
            }
            _ => write!(out, "{}", cell.unwrap_or_default())?,
        }
    }
    Ok(writeln!(out)?)
}

fn json_object(out: &mut impl Write, columns: &[Column], row: &Row) -> Result<()> {
    write!(out, "{{")?;
    for (index, (column, cell)) in columns.iter().zip(row).enumerate() {
        write!(out, "{}{}: ", if index == 0 { "" } else { ", " }, serde_json::to_string(&column.name)?)?;
        let is_json = matches!(
            column.type_name.as_str(),
            "fixed" | "real" | "boolean" | "variant" | "object" | "array"
        );
        // What JSON cannot say, such as NaN, stays a string.
        match cell
            .as_deref()
            .filter(|_| is_json)
            .and_then(|text| serde_json::from_str::<&RawValue>(text).ok())
        {
            Some(value) => write!(out, "{value}")?,
            None => write!(out, "{}", serde_json::to_string(cell)?)?,
        }
    }
    Ok(write!(out, "}}")?)
}
