//! LZO1X decompression. The libraries for it panic on damaged data, and take no limit on their output.

use super::wire::{self, Damage, Parsed};

/// Decompresses `input` into the front of `output`, and gives the length.
pub(super) fn expand(mut input: &[u8], output: &mut [u8]) -> Parsed<usize> {
    let input = &mut input;
    // The literals to copy next. How many were copied last decides what a low instruction means.
    let mut literals = match input.first() {
        Some(18..) => usize::from(wire::byte(input)?) - 17,
        _ => 0,
    };
    let mut filled = 0;
    loop {
        let room = output.get_mut(filled..filled + literals).ok_or(Damage::Short)?;
        room.copy_from_slice(wire::take(input, literals)?);
        filled += literals;
        let code = usize::from(wire::byte(input)?);
        let (length, distance, last_bits) = match code {
            64.. => ((code >> 5) + 1, (usize::from(wire::byte(input)?) << 3) + (code >> 2 & 7) + 1, code),
            16.. => {
                let length = 2 + count(input, code, if code >= 32 { 31 } else { 7 })?;
                let word = wire::unsigned(input, 2)? as usize;
                match (code, ((code & 8) << 11) + (word >> 2)) {
                    (32.., _) => (length, (word >> 2) + 1, word),
                    (_, 0) => return Ok(filled),
                    (_, far) => (length, far + (16 << 10), word),
                }
            }
            _ if literals == 0 => {
                literals = 3 + count(input, code, 15)?;
                continue;
            }
            _ => {
                let distance = (usize::from(wire::byte(input)?) << 2) + (code >> 2) + 1;
                if literals < 4 { (2, distance, code) } else { (3, distance + (2 << 10), code) }
            }
        };
        if distance > filled || filled + length > output.len() {
            return Err(Damage::Short);
        }
        // A match may overlap what it writes.
        (filled..filled + length).for_each(|at| output[at] = output[at - distance]);
        (filled, literals) = (filled + length, last_bits & 3);
    }
}

/// The low bits of `code`, or more than they hold if they are zero.
fn count(input: &mut &[u8], code: usize, mask: usize) -> Parsed<usize> {
    if code & mask != 0 {
        return Ok(code & mask);
    }
    let zeros = wire::take(input, input.iter().take_while(|byte| **byte == 0).count())?.len();
    Ok(mask + 255 * zeros + usize::from(wire::byte(input)?))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(30))]
        #[test]
        fn reads_what_lzokay_writes_and_survives_damage(
            words in vec(vec(any::<u8>(), 1..300), 1..60), picks in vec(any::<(Index, Index)>(), 1..500), at: Index,
        ) {
            let part = |(word, end): &(Index, Index)| &word.get(&words)[..=end.index(word.get(&words).len())];
            let plain: Vec<u8> = picks.iter().flat_map(part).copied().collect();
            let (mut stored, mut output) = (lzokay_native::compress(&plain).unwrap(), vec![0; plain.len()]);
            prop_assert_eq!(super::expand(&stored, &mut output), Ok(plain.len()));
            prop_assert_eq!(&output, &plain);
            *at.get_mut(&mut stored) ^= 0x55;
            prop_assert!(super::expand(&stored, &mut output).unwrap_or(0) <= plain.len());
        }
    }
}
