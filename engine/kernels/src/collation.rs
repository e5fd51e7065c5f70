//! Collations: which strings are equal, and in what order, as keys that compare bytewise.
//!
//! A locale's order is the Unicode Collation Algorithm's for the Latin script: base letters first, then
//! accents, then case. Letters of other scripts follow by code point. Locales that move letters are refused,
//! apart from Spanish.

use std::sync::Arc;

use moulin_types::{Error, Result};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// The languages that keep the algorithm's default order.
const UNTAILORED: [&str; 9] = ["de", "en", "fr", "ga", "id", "it", "ms", "nl", "pt"];
/// White space and punctuation, in order. `pi` ignores them.
const PUNCTUATION: &str = "\t\n\u{b}\u{c}\r _-‐‒–—―,;:!¡?¿.·'‘’‚‹›\"“”„«»()[]{}§¶@*/\\&#%‰†‡•";
const SYMBOLS: &str = "`^°©®+±÷×<=>¬|¦~¤¢$£¥€";
/// Accents, in order. The last stands for the tie of a ligature.
const ACCENTS: &str = "\u{301}\u{300}\u{306}\u{302}\u{30c}\u{30a}\u{308}\u{30b}\u{303}\u{307}\u{338}\u{327}\u{328}\u{304}\u{335}\u{361}";
const SEPARATOR: u8 = 1;
const PLAIN: u8 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Collation {
    specification: Arc<str>,
    has_locale: bool,
    is_spanish: bool,
    ignores_case: bool,
    ignores_accents: bool,
    ignores_punctuation: bool,
    upper_first: bool,
    to_upper: bool,
    to_lower: bool,
    trims_start: bool,
    trims_end: bool,
}

impl Collation {
    /// `None` for the empty specification, which is no collation.
    pub fn parse(specification: &str) -> Result<Option<Self>> {
        if specification.is_empty() {
            return Ok(None);
        }
        let invalid = || Error::invalid(format!("Invalid collation specification: '{specification}'"));
        let lower = specification.to_ascii_lowercase();
        let mut collation = Self { specification: lower.as_str().into(), ..Self::default() };
        let (mut needs_locale, mut seen) = (false, Vec::new());
        for (position, specifier) in lower.split('-').enumerate() {
            let (kind, flag, value) = match specifier {
                "ci" | "cs" => ("case", &mut collation.ignores_case, specifier == "ci"),
                "ai" | "as" => ("accent", &mut collation.ignores_accents, specifier == "ai"),
                "pi" | "ps" => ("punctuation", &mut collation.ignores_punctuation, specifier == "pi"),
                "fu" | "fl" => ("first", &mut collation.upper_first, specifier == "fu"),
                "upper" => ("conversion", &mut collation.to_upper, true),
                "lower" => ("conversion", &mut collation.to_lower, true),
                "ltrim" => ("trim", &mut collation.trims_start, true),
                "rtrim" | "trim" => {
                    collation.trims_start = specifier == "trim";
                    ("trim", &mut collation.trims_end, true)
                }
                "utf8" | "bin" if position == 0 => continue,
                locale if position == 0 => {
                    let (language, country) = locale.split_once('_').unwrap_or((locale, "xx"));
                    let is_code = |code: &str| code.bytes().all(|byte| byte.is_ascii_lowercase());
                    if !(2..=3).contains(&language.len()) || !is_code(language) {
                        return Err(invalid());
                    }
                    collation.is_spanish = language == "es";
                    let is_known = collation.is_spanish || UNTAILORED.contains(&language);
                    if !is_known || locale == "fr_ca" || country.len() != 2 || !is_code(country) {
                        return Err(Error::unsupported(format!("collation locale {locale}")));
                    }
                    ("locale", &mut collation.has_locale, true)
                }
                _ => return Err(invalid()),
            };
            *flag = value;
            needs_locale |= matches!(kind, "case" | "accent" | "punctuation" | "first");
            if seen.contains(&kind) {
                return Err(invalid());
            }
            seen.push(kind);
        }
        if needs_locale && !collation.has_locale {
            return Err(Error::invalid(format!(
                "Collation specification '{specification}' needs a locale, such as 'en'"
            )));
        }
        Ok(Some(collation))
    }

    /// In lower case.
    pub fn specification(&self) -> &str {
        &self.specification
    }

    /// Whether strings that differ in more than their Unicode normal form can be equal.
    pub fn is_insensitive(&self) -> bool {
        self.ignores_case || self.ignores_accents || self.to_upper || self.to_lower || self.drops_characters()
    }

    /// Whether equality passes over some characters, which leaves "contains" and its kin without a meaning.
    pub fn drops_characters(&self) -> bool {
        self.ignores_punctuation || self.trims_start || self.trims_end
    }

    /// The text without the differences of case and accent that this ignores, for finding it in another.
    pub fn fold(&self, text: &str) -> String {
        let text = self.converted(text);
        if !self.has_locale {
            return text;
        }
        let text = if self.ignores_case { text.to_lowercase() } else { text };
        let letters = self.decomposed(&text).into_iter();
        letters.filter(|letter| !(self.ignores_accents && is_combining_mark(*letter))).nfc().collect()
    }

    fn converted(&self, text: &str) -> String {
        let text = if self.trims_start { text.trim_start_matches(' ') } else { text };
        let text = if self.trims_end { text.trim_end_matches(' ') } else { text };
        match (self.to_upper, self.to_lower) {
            (true, _) => text.to_uppercase(),
            (_, true) => text.to_lowercase(),
            _ => text.to_owned(),
        }
    }

    /// Base characters, each followed by its accents.
    fn decomposed(&self, text: &str) -> Vec<char> {
        let mut letters = Vec::with_capacity(text.len());
        for character in text.nfkd() {
            let parts = match character {
                'ß' => "s\u{361}s",
                'æ' => "a\u{361}e",
                'Æ' => "A\u{361}E",
                'œ' => "o\u{361}e",
                'Œ' => "O\u{361}E",
                'ø' => "o\u{338}",
                'Ø' => "O\u{338}",
                'ł' => "l\u{338}",
                'Ł' => "L\u{338}",
                'đ' => "d\u{335}",
                'Đ' => "D\u{335}",
                'ð' => "d\u{361}",
                'Ð' => "D\u{361}",
                '\u{303}' if self.is_spanish && matches!(letters.last(), Some('n' | 'N')) => {
                    if letters.pop() == Some('n') { "ñ" } else { "Ñ" }
                }
                _ => {
                    letters.push(character);
                    continue;
                }
            };
            letters.extend(parts.chars());
        }
        letters
    }

    pub fn write_key(&self, text: &str, key: &mut Vec<u8>) {
        let text = self.converted(text);
        if !self.has_locale {
            return key.extend_from_slice(text.as_bytes());
        }
        let (mut accents, mut cases) = (Vec::new(), Vec::new());
        let rank = |list: &str, character| {
            list.chars().position(|listed| listed == character).map(|rank| rank as u32)
        };
        for character in self.decomposed(&text) {
            if is_combining_mark(character) {
                let rank = rank(ACCENTS, character).unwrap_or(u32::from(character));
                accents.extend((rank | u32::from(PLAIN + 1) << 24).to_be_bytes());
                continue;
            }
            let lower = character.to_lowercase().next().unwrap_or(character);
            let (class, rank) = match lower {
                'ñ' => (4, 2 * u32::from('n') + 1),
                _ if lower.is_ascii_alphanumeric() => (4, 2 * u32::from(lower)),
                _ => match (rank(PUNCTUATION, lower), rank(SYMBOLS, lower)) {
                    (Some(_), _) if self.ignores_punctuation => continue,
                    (Some(rank), _) => (2, rank),
                    (_, Some(rank)) => (3, rank),
                    _ if lower.is_control() => continue,
                    _ if lower.is_alphanumeric() => (4, 2 * u32::from(lower)),
                    _ => (3, u32::from(lower)),
                },
            };
            key.extend((rank | class << 24).to_be_bytes());
            accents.push(PLAIN);
            cases.push(PLAIN + u8::from((lower != character) != self.upper_first));
        }
        for (level, is_ignored) in [(accents, self.ignores_accents), (cases, self.ignores_case)] {
            if !is_ignored {
                key.push(SEPARATOR);
                key.extend(level);
            }
        }
        // Another width or shape of a character counts as a difference of case.
        if !self.ignores_case && !text.is_ascii() && !text.nfd().eq(text.nfkd()) {
            key.push(SEPARATOR);
            key.extend(
                text.nfd().filter(|character| !is_combining_mark(*character)).collect::<String>().bytes(),
            );
        }
    }
}
