//! Numbers and dates as they are written in different countries, rewritten as a load reads them.

use moulin_types::TextFormats;
use moulin_types::calendar::MONTH_NAMES;

use crate::infer::kind::Kind;

/// A column holds numbers or dates, never both, so one choice between two styles settles how to read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// `1,234.5` and `12/31/2024`
    American,
    /// `1.234,5` and `31/12/2024`
    European,
}

impl Style {
    pub(super) const BOTH: [Self; 2] = [Self::American, Self::European];

    /// If the value is a number or a date in this style, gives its kind and puts its standard form in `out`.
    pub(super) fn respell(self, value: &[u8], out: &mut Vec<u8>) -> Option<Kind> {
        let value = str::from_utf8(value).ok()?;
        [Self::number, Self::date].into_iter().find_map(|rewrite| {
            out.clear();
            rewrite(self, value, out)
        })?;
        Some(Kind::of_field(out, TextFormats::standard()))
            .filter(|kind| !matches!(kind, Kind::Text | Kind::Code))
    }

    fn number(self, value: &str, out: &mut Vec<u8>) -> Option<()> {
        let (mark, grouping) = if self == Self::American { ('.', ',') } else { (',', '.') };
        // Accountants write (1.50) and 1.50-. Without decimals, those are as often footnotes and ranges.
        let in_accounts =
            || value.strip_suffix('-').or(value.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')));
        let negative =
            value.strip_prefix(['-', '\u{2212}']).or_else(|| in_accounts().filter(|_| value.contains(mark)));
        let unsigned = negative.inspect(|_| out.push(b'-')).unwrap_or(value);
        let (whole, fraction) =
            unsigned.split_once(mark).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
        match whole.chars().find(|character| !character.is_ascii_digit()) {
            None => out.extend_from_slice(whole.as_bytes()),
            // Plain spaces alone also group telephone numbers.
            Some(' ') if fraction.is_none() => return None,
            Some(separator) if separator == grouping || " \u{A0}\u{202F}'\u{2019}".contains(separator) => {
                for (index, group) in whole.split(separator).enumerate() {
                    let fits = if index == 0 {
                        group.len() <= 3 && !group.starts_with('0')
                    } else {
                        group.len() == 3
                    };
                    (fits && is_digits(group)).then(|| out.extend_from_slice(group.as_bytes()))?;
                }
            }
            Some(_) => return None,
        }
        if let Some(fraction) = fraction {
            let digits = fraction.split(['e', 'E']).next()?;
            is_digits(digits).then(|| out.push(b'.'))?;
            out.extend_from_slice(fraction.as_bytes());
        }
        Some(())
    }

    fn date(self, value: &str, out: &mut Vec<u8>) -> Option<()> {
        let (first, separator, rest) = date_part(value)?;
        let (second, other_separator, rest) = date_part(rest)?;
        let (last, clock) =
            rest.split_at(rest.find(|character: char| !character.is_ascii_digit()).unwrap_or(rest.len()));
        let (year, month, day) = match (month_number(first), month_number(second)) {
            (Some(month), _) => (last, month, second),
            (_, Some(month)) => (last, month, first),
            _ if separator != other_separator || separator == " " => return None,
            _ if first.len() == 4 => (first, second.parse().ok()?, last),
            // Nobody puts the month first between points.
            _ if self == Self::European || separator.starts_with('.') => (last, second.parse().ok()?, first),
            _ => (last, first.parse().ok()?, second),
        };
        (year.len() == 4 && day.len() <= 2 && is_digits(year) && is_digits(day)).then_some(())?;
        let clock = clock.strip_prefix(',').unwrap_or(clock);
        out.extend_from_slice(format!("{year}-{month:02}-{day:0>2}{clock}").as_bytes());
        Some(())
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A number or a word, the punctuation after it, and the rest.
fn date_part(text: &str) -> Option<(&str, &str, &str)> {
    let (part, rest) = text.split_at(text.find(|character: char| !character.is_ascii_alphanumeric())?);
    let (separator, rest) = rest.split_at(rest.find(|character| !"/.-, ".contains(character))?);
    (separator.len() <= 2 && separator != ",").then_some((part, separator, rest))
}

fn month_number(word: &str) -> Option<usize> {
    let starts = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    MONTH_NAMES.iter().position(starts).filter(|_| word.len() >= 3).map(|index| index + 1)
}

/// Whether this is how some program writes a missing value. It counts only outside text columns.
pub(super) fn is_missing(value: &[u8]) -> bool {
    const WORDS: [&str; 7] = ["", "NULL", "\\N", "NA", "N/A", "#N/A", "None"];
    WORDS.iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether text is a figure with nothing but signs about it, as `$5`, `12 %` and `1/2/24` are.
pub(super) fn is_figure(text: &str) -> bool {
    text.contains(char::is_numeric) && !text.contains(char::is_alphabetic)
}

/// Whether the value is a number, a date or a time in either style.
pub(super) fn is_typed(value: &[u8]) -> bool {
    !matches!(Kind::of_field(value, TextFormats::standard()), Kind::Text | Kind::NotFinite)
        || Style::BOTH.iter().any(|style| style.respell(value, &mut Vec::new()).is_some())
}
