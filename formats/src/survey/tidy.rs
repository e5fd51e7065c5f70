//! The rows of delimited text that are no data, and a copy of the file that a load reads as it was meant.
//!
//! The copy keeps every line in its place and every byte that need not change, so a reject has the line
//! number that its author sees, and a file that grows has a copy that grows.

use super::layout::Layout;
use super::spelling::{Style, is_missing, is_typed};
use crate::csv::Fields;

#[derive(PartialEq)]
pub(super) enum RowKind {
    Data,
    /// Data, and then empty fields that have no column.
    Overhanging,
    /// A line without a byte, which a load passes over.
    Blank,
    /// Only delimiters and spaces, the header again, or totals that are to be skipped.
    Filler,
    /// Looks like a spreadsheet's sums, and the user has not said what to do with those.
    Totals,
    /// A load rejects it.
    Bad,
}

/// A label such as `Total`, and after it only figures.
#[inline]
fn is_totals<'a>(fields: impl Iterator<Item = &'a [u8]>) -> bool {
    const LABELS: [&str; 6] = ["total", "totals", "grand total", "subtotal", "summe", "gesamt"];
    let mut filled = fields.filter(|field| !field.is_empty()).peekable();
    let label = filled.next().map(|label| label.strip_suffix(b":").unwrap_or(label)).unwrap_or_default();
    LABELS.iter().any(|known| label.eq_ignore_ascii_case(known.as_bytes()))
        && filled.peek().is_some()
        && filled.all(is_typed)
}

impl Layout {
    #[inline]
    pub(super) fn classify(&self, fields: &Fields, text: &[u8], start: usize) -> RowKind {
        // Old DOS programs end a file with Ctrl-Z.
        let is_empty = |field: &[u8]| matches!(field, [] | [0x1A]);
        let repeats_header = || {
            let same = |(field, name): (&[u8], &String)| {
                field.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(field) == name.as_bytes()
            };
            self.header.len() > 1 && fields.texts(text).zip(&self.header).all(same)
        };
        match fields.texts(text).rposition(|field| !is_empty(field)) {
            _ if !fields.is_sound => RowKind::Bad,
            None if fields.content_end == start => RowKind::Blank,
            None => RowKind::Filler,
            Some(last) if last >= self.width || fields.len() < self.width => RowKind::Bad,
            Some(_) if repeats_header() => RowKind::Filler,
            Some(_) if self.skips_totals != Some(false) && is_totals(fields.texts(text)) => {
                if self.skips_totals.is_some() { RowKind::Filler } else { RowKind::Totals }
            }
            Some(_) if fields.len() > self.width => RowKind::Overhanging,
            Some(_) => RowKind::Data,
        }
    }

    /// Appends whole records. Columns that have a style are respelled in it, and their missing values emptied.
    pub(super) fn tidy(&self, text: &[u8], styles: &[Option<Style>], out: &mut Vec<u8>) {
        let (mut fields, mut respelled) = (Fields::default(), Vec::new());
        while fields.end < text.len() {
            let mut copied = fields.end;
            fields.read(&self.csv, text, copied);
            let kind = self.classify(&fields, text, copied);
            if matches!(kind, RowKind::Data | RowKind::Overhanging) {
                for (index, (value, style)) in fields.texts(text).zip(styles).enumerate() {
                    let replacement = match style {
                        // Quoted, or a row of one column would become a blank line.
                        Some(_) if is_missing(value) && self.width == 1 => &b"\"\""[..],
                        Some(_) if is_missing(value) => &[],
                        Some(style) if style.respell(value, &mut respelled).is_some() => &respelled,
                        _ => continue,
                    };
                    out.extend_from_slice(&text[copied..fields.span(index).start]);
                    out.extend_from_slice(replacement);
                    copied = fields.span(index).end;
                }
            }
            if kind == RowKind::Overhanging {
                out.extend_from_slice(&text[copied..fields.span(self.width - 1).end]);
            }
            if matches!(kind, RowKind::Overhanging | RowKind::Filler) {
                copied = fields.content_end;
            }
            out.extend_from_slice(&text[copied..fields.end]);
        }
    }
}
