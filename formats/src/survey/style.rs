//! Settles whether a column's numbers or dates are written the American or the European way.

use moulin_types::Result;

use super::column::Findings;
use super::{Hints, Style, refusal};

/// A column's own values decide its style, and where they cannot, the flags and then the file's other columns.
pub(super) fn choose_style(
    name: &str,
    column: &Findings,
    all: &[Findings],
    hints: &Hints,
    delimiter: &str,
) -> Result<Style> {
    let (given, flags) = match column.has_dates {
        true => (hints.dates, "--date-order dmy or --date-order mdy"),
        false => (hints.numbers, "--decimal-mark comma or --decimal-mark point"),
    };
    let is_proven = |style| {
        all.iter().any(|other| other.has_dates == column.has_dates && other.proven_style() == Some(style))
    };
    let ask = |value: &str, doubt: &str| {
        Err(refusal(format!("Column {name} holds '{value}', {doubt}. Give {flags}.")))
    };
    let [american, european] = column.by_style.each_ref().map(|reading| reading.proof.as_deref());
    match (american, european, column.ambiguous.as_deref()) {
        _ if column.is_text() => Ok(Style::American),
        // A new column is then text. In the table's column, some values would be read against the others.
        (Some(one), Some(other), Some(_)) if column.target.is_some() => {
            Err(refusal(format!("Column {name} mixes two ways of writing, as in '{one}' and '{other}'.")))
        }
        (Some(value), None, Some(_)) if given == Some(Style::European) => {
            Err(refusal(format!("Column {name} holds '{value}', which is not written as the flags say.")))
        }
        (Some(_), ..) => Ok(Style::American),
        // Between commas, `"1,5"` is as often a list.
        (None, Some(value), _) if !column.has_dates && delimiter == "," && column.target.is_none() => {
            match given {
                Some(style) => Ok(style),
                None if is_proven(Style::American) => Ok(Style::American),
                None => ask(value, "which may be a number with a decimal comma, or text"),
            }
        }
        (None, Some(_), _) => Ok(given.unwrap_or(Style::European)),
        (None, None, None) => Ok(Style::American),
        (None, None, Some(value)) => match (given, Style::BOTH.map(is_proven)) {
            (Some(style), _) => Ok(style),
            (_, [true, false]) => Ok(Style::American),
            (_, [false, true]) => Ok(Style::European),
            _ if column.has_dates => {
                ask(value, "and nothing in the file shows whether the day or the month comes first")
            }
            // Only where the comma is taken for decimals are fields split at semicolons.
            (_, [false, false]) if delimiter != ";" && !column.by_style[0].respells => Ok(Style::American),
            _ => ask(
                value,
                "and nothing in the file shows whether that has three decimals or a group of thousands",
            ),
        },
    }
}
