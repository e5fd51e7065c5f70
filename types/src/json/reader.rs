//! A pull reader over JSON text. After a fault, its position is where the fault was seen.

use super::string::{find_string_stop, unescape};
use super::{DEPTH_MAX, JsonFault, JsonRules};
use crate::variant::VariantWriter;
use crate::{SqlType, decimal, parse};

/// Any value but a string, an object or an array.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum JsonScalar {
    Null,
    Undefined,
    Boolean(bool),
    /// A number without an exponent that fits 38 digits.
    Exact {
        unscaled: i128,
        scale: u8,
    },
    Float(f64),
}

pub struct JsonReader<'a> {
    text: &'a str,
    position: usize,
    rules: JsonRules,
    /// Holds the latest string that had escapes.
    unescaped: String,
}

impl<'a> JsonReader<'a> {
    pub fn new(text: &'a str, rules: JsonRules) -> Self {
        Self { text, position: 0, rules, unescaped: String::new() }
    }

    #[inline]
    pub fn position(&self) -> usize {
        self.position
    }

    /// `position` must be at the start of a character.
    #[inline]
    pub fn seek(&mut self, position: usize) {
        self.position = position;
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.position..]
    }

    /// Passes over white space, and gives the byte after it without consuming that.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.text.as_bytes().get(self.position)?;
            if byte > b' ' || !byte.is_ascii_whitespace() {
                return Some(byte);
            }
            self.position += 1;
        }
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.position += usize::from(found);
        found
    }

    /// Reads the whole text as one value. Writes nothing for blank text or `undefined`.
    pub fn document_into(&mut self, writer: &mut VariantWriter) -> Result<(), JsonFault> {
        if self.peek().is_some() {
            self.value_into(writer)?;
        }
        if self.peek().is_some() { Err(JsonFault::TrailingText) } else { Ok(()) }
    }

    /// Reads the next value. Writes nothing for `undefined`.
    pub fn value_into(&mut self, writer: &mut VariantWriter) -> Result<(), JsonFault> {
        self.nested_into(writer, 0).map(drop)
    }

    /// Returns whether it wrote a value.
    #[inline]
    fn nested_into(&mut self, writer: &mut VariantWriter, depth: usize) -> Result<bool, JsonFault> {
        match self.peek().ok_or(JsonFault::Incomplete)? {
            b'"' | b'\'' => writer.text(self.string()?),
            b'{' | b'[' if depth == DEPTH_MAX => return Err(JsonFault::TooDeep),
            b'{' => self.object_into(writer, depth + 1)?,
            b'[' => self.array_into(writer, depth + 1)?,
            _ => match self.scalar()? {
                JsonScalar::Undefined => return Ok(false),
                JsonScalar::Null if self.rules.strip_null_values && depth > 0 => return Ok(false),
                JsonScalar::Null => writer.null(),
                JsonScalar::Boolean(flag) => writer.boolean(flag),
                JsonScalar::Exact { unscaled, scale } => writer.number(unscaled, scale),
                JsonScalar::Float(float) => writer.float(float),
            },
        }
        Ok(true)
    }

    fn object_into(&mut self, writer: &mut VariantWriter, depth: usize) -> Result<(), JsonFault> {
        self.position += 1;
        let open = writer.open();
        while !self.eat(b'}') {
            writer.key(self.key()?);
            if !self.nested_into(writer, depth)? {
                writer.drop_key();
            }
            if writer.is_too_large() {
                return Err(JsonFault::TooLarge);
            }
            self.end_member(b'}')?;
        }
        if writer.close_object(open) || self.rules.allow_duplicate {
            Ok(())
        } else {
            Err(JsonFault::DuplicateKey)
        }
    }

    fn array_into(&mut self, writer: &mut VariantWriter, depth: usize) -> Result<(), JsonFault> {
        self.position += 1;
        let open = writer.open();
        let mut more = self.peek() != Some(b']');
        while more {
            writer.element();
            if matches!(self.peek(), Some(b',' | b']')) || !self.nested_into(writer, depth)? {
                writer.undefined();
            }
            if writer.is_too_large() {
                return Err(JsonFault::TooLarge);
            }
            more = self.end_member(b']')?;
        }
        self.position += 1;
        writer.close_array(open);
        Ok(())
    }

    /// Consumes the comma after a member and returns true, or stops at `closer` and returns false.
    #[inline]
    pub fn end_member(&mut self, closer: u8) -> Result<bool, JsonFault> {
        match self.peek() {
            Some(b',') => {
                self.position += 1;
                Ok(true)
            }
            Some(byte) if byte == closer => Ok(false),
            Some(_) => Err(JsonFault::MissingComma),
            None => Err(JsonFault::Incomplete),
        }
    }

    /// Reads an object's key and the colon after it.
    #[inline]
    pub fn key(&mut self) -> Result<&str, JsonFault> {
        let plain = match self.peek().ok_or(JsonFault::Incomplete)? {
            b'"' | b'\'' => self.plain_or_unescaped()?,
            _ => Some(self.word()?),
        };
        if !self.eat(b':') {
            return Err(JsonFault::MissingColon);
        }
        Ok(plain.unwrap_or(&self.unescaped))
    }

    /// Reads the string whose opening quote [`Self::peek`] has just seen.
    #[inline]
    pub fn string(&mut self) -> Result<&str, JsonFault> {
        Ok(self.plain_or_unescaped()?.unwrap_or(&self.unescaped))
    }

    /// The string as it stands in the text, or `None` after leaving it in `self.unescaped`.
    #[inline(always)]
    fn plain_or_unescaped(&mut self) -> Result<Option<&'a str>, JsonFault> {
        let bytes = self.text.as_bytes();
        let (quote, start) = (bytes[self.position], self.position + 1);
        let stop = find_string_stop(bytes, start, quote);
        if bytes.get(stop) == Some(&quote) {
            self.position = stop + 1;
            return Ok(Some(&self.text[start..stop]));
        }
        self.unescape_from(start, quote).map(|()| None)
    }

    fn unescape_from(&mut self, mut start: usize, quote: u8) -> Result<(), JsonFault> {
        self.unescaped.clear();
        loop {
            self.position = find_string_stop(self.text.as_bytes(), start, quote);
            self.unescaped.push_str(&self.text[start..self.position]);
            start = self.position + 1;
            match self.rest().first() {
                Some(b'\\') => start += unescape(&self.text[start..], &mut self.unescaped)?,
                Some(byte) if *byte == quote => {
                    self.position = start;
                    return Ok(());
                }
                _ => return Err(JsonFault::UnterminatedString),
            }
        }
    }

    fn word(&mut self) -> Result<&'a str, JsonFault> {
        let start = self.position;
        self.position += self
            .rest()
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(byte))
            .count();
        if self.position == start {
            Err(JsonFault::UnexpectedCharacter)
        } else {
            Ok(&self.text[start..self.position])
        }
    }

    /// Reads the number or keyword whose first byte [`Self::peek`] has just seen.
    #[inline(always)]
    pub fn scalar(&mut self) -> Result<JsonScalar, JsonFault> {
        let rest = self.rest();
        let Some((scalar, len)) = usual_scalar(rest).filter(|_| !self.rules.enable_octal) else {
            return self.any_scalar();
        };
        self.position += len;
        Ok(scalar)
    }

    fn any_scalar(&mut self) -> Result<JsonScalar, JsonFault> {
        let len = self.rest().iter().take_while(|byte| continues_scalar(**byte)).count();
        let token = &self.text[self.position..][..len];
        let is = |keyword: &str| token.eq_ignore_ascii_case(keyword);
        let scalar = match token.bytes().next() {
            None => return Err(JsonFault::UnexpectedCharacter),
            _ if is("null") => JsonScalar::Null,
            _ if is("undefined") => JsonScalar::Undefined,
            _ if is("true") || is("false") => JsonScalar::Boolean(is("true")),
            Some(first) => {
                let fault = if first.is_ascii_alphabetic() {
                    JsonFault::UnknownKeyword
                } else {
                    JsonFault::BadNumber
                };
                any_number(token, self.rules.enable_octal).ok_or(fault)?
            }
        };
        self.position += len;
        Ok(scalar)
    }
}

#[inline(always)]
fn continues_scalar(byte: u8) -> bool {
    // Nearly every scalar ends at a comma or a brace.
    byte != b','
        && byte != b'}'
        && (byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.' | b'_'))
}

/// The three JSON keywords, and plain numbers of up to 19 digits; with their length.
#[inline(always)]
fn usual_scalar(text: &[u8]) -> Option<(JsonScalar, usize)> {
    let (scalar, len) = match text {
        [b'n', b'u', b'l', b'l', ..] => (JsonScalar::Null, 4),
        [b't', b'r', b'u', b'e', ..] => (JsonScalar::Boolean(true), 4),
        [b'f', b'a', b'l', b's', b'e', ..] => (JsonScalar::Boolean(false), 5),
        _ => {
            let negative = text.first() == Some(&b'-');
            let start = usize::from(negative);
            let mut magnitude = 0;
            let whole = read_digits(&text[start..], &mut magnitude);
            let has_point = text.get(start + whole) == Some(&b'.');
            let scale = if has_point { read_digits(&text[start + whole + 1..], &mut magnitude) } else { 0 };
            if whole == 0 || whole + scale > 19 {
                return None;
            }
            let unscaled = if negative { -i128::from(magnitude) } else { magnitude.into() };
            (
                JsonScalar::Exact { unscaled, scale: scale as u8 },
                start + whole + usize::from(has_point) + scale,
            )
        }
    };
    text.get(len).is_none_or(|next| !continues_scalar(*next)).then_some((scalar, len))
}

/// Appends the leading digits to `value`, eight at a time and wrapping, and returns how many there were.
#[inline(always)]
fn read_digits(text: &[u8], value: &mut u64) -> usize {
    let mut count = 0;
    while let Some(word) = text[count..].first_chunk() {
        let digits = u64::from_le_bytes(*word) ^ 0x3030_3030_3030_3030;
        let others = (digits | digits.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080;
        let run = others.trailing_zeros() / 8;
        let aligned = digits.unbounded_shl(64 - 8 * run);
        let pairs = aligned.wrapping_mul(10 << 8 | 1) >> 8 & 0x00FF_00FF_00FF_00FF;
        let quads = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_FFFF_0000_FFFF;
        let number = quads.wrapping_mul(10_000 << 32 | 1) >> 32;
        *value = value.wrapping_mul(decimal::pow10(run as u8) as u64).wrapping_add(number);
        count += run as usize;
        if run < 8 {
            return count;
        }
    }
    for digit in text[count..].iter().take_while(|byte| byte.is_ascii_digit()) {
        *value = value.wrapping_mul(10).wrapping_add((digit - b'0').into());
        count += 1;
    }
    count
}

fn any_number(token: &str, enable_octal: bool) -> Option<JsonScalar> {
    let unsigned = token.strip_prefix(['-', '+']).unwrap_or(token);
    if enable_octal && unsigned.starts_with('0') && unsigned.bytes().all(|byte| byte.is_ascii_digit()) {
        let unscaled = i128::from_str_radix(token, 8).ok();
        let unscaled =
            unscaled.filter(|unscaled| decimal::fits_precision(*unscaled, SqlType::PRECISION_MAX))?;
        return Some(JsonScalar::Exact { unscaled, scale: 0 });
    }
    let decimals = unsigned.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len());
    if !unsigned.contains(['e', 'E'])
        && let Ok(scale @ ..SqlType::PRECISION_MAX) = u8::try_from(decimals)
        && let Ok(unscaled) = parse::number(token.as_bytes(), SqlType::PRECISION_MAX, scale)
    {
        return Some(JsonScalar::Exact { unscaled, scale });
    }
    parse::float(token.as_bytes()).ok().map(JsonScalar::Float)
}
