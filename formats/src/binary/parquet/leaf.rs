//! Reads whole rows of one leaf column, across its pages.

use arrow::buffer::Buffer;
use moulin_types::{Error, Result};

use super::encodings::{Dense, Encoded, PLAIN, RLE, read_plain};
use super::integers::Hybrid;
use super::pages::{Header, Page, PageKind, Pages};
use super::schema::Leaf;
use crate::binary::views::Views;
use crate::binary::wire::{self, Budget, Damage, Parsed};

const BAD_LEVELS: Damage = Damage::Bad("a column's levels do not match its schema");

pub(super) struct LeafReader {
    leaf: Leaf,
    pages: Pages,
    dictionary: Dense,
    page: OpenPage,
    rows_left: usize,
}

/// Some rows of a leaf. An entry is a value, or a place where the path to one ends early.
pub(super) struct Entries {
    pub leaf: Leaf,
    pub count: usize,
    /// Empty if the leaf is not repeated.
    pub repetitions: Vec<u8>,
    /// Empty if the leaf is not repeated and every entry is a value.
    pub definitions: Vec<u8>,
    pub values: Dense,
}

struct OpenPage {
    entries_left: usize,
    size: usize,
    repetitions: Hybrid,
    definitions: Hybrid,
    values: Encoded,
}

impl Entries {
    fn new(leaf: Leaf, rows: usize, dictionary: &Dense) -> Self {
        let (words, views) = if leaf.physical.is_word() { (rows, 0) } else { (0, rows) };
        let values =
            Dense { words: Vec::with_capacity(words), views: Views::sharing(&dictionary.views, views) };
        Self { leaf, count: 0, repetitions: Vec::new(), definitions: Vec::new(), values }
    }
}

impl LeafReader {
    pub fn open(leaf: Leaf, mut pages: Pages, rows: usize) -> Result<Self> {
        let mut dictionary = Dense::default();
        if matches!(pages.peek()?.ok_or(Damage::Short)?.kind, PageKind::Dictionary)
            && let Some(Page { values, data, .. }) = pages.next()?
        {
            pages.hold_values(values)?;
            read_plain(&data, &mut 0, values, leaf.physical, &mut dictionary)?;
        }
        Ok(Self { leaf, pages, dictionary, page: OpenPage::empty(leaf)?, rows_left: rows })
    }

    /// The next `rows` of a leaf that is not repeated, if they are exactly one page that stands alone.
    pub fn take_whole_page(&mut self, rows: usize) -> Result<Option<(Header, Buffer)>> {
        let is_whole = |header: Header| header.stands_alone() && header.values == rows;
        if self.page.entries_left > 0 || !self.pages.peek()?.is_some_and(is_whole) {
            return Ok(None);
        }
        let page =
            self.pages.next_stored()?.map(|(header, stored)| (header, Buffer::from_vec(stored.to_owned())));
        self.count_rows(rows, 0)?;
        Ok(page)
    }

    fn count_rows(&mut self, rows: usize, missing: usize) -> Parsed<()> {
        self.rows_left -= rows;
        let has_more = self.page.entries_left > 0 || !self.pages.is_finished();
        if missing > 0 || (self.rows_left == 0 && has_more) {
            return Err(Damage::Bad("a column does not have as many rows as its row group"));
        }
        Ok(())
    }

    pub fn read(&mut self, rows: usize, budget: &Budget) -> Result<Entries> {
        let leaf = self.leaf;
        let mut entries = Entries::new(leaf, rows, &self.dictionary);
        let (mut unstarted, mut is_own_page) = (rows, false);
        // Only the start of the next row shows that a row with lists has ended.
        while unstarted > 0 || leaf.levels.repetition > 0 {
            if self.page.entries_left == 0 {
                // Strings keep their pages alive.
                budget.spend(if is_own_page && !leaf.physical.is_word() { self.page.size } else { 0 })?;
                let Some(page) = self.pages.next()? else { break };
                (self.page, is_own_page) = (OpenPage::new(page, leaf)?, true);
                continue;
            }
            let count = self.page.read_repetitions(&mut unstarted, &mut entries)?;
            if count == 0 {
                break;
            }
            budget.spend_on_values(count)?;
            let present = self.page.read_definitions(count, &mut entries)?;
            self.page.values.read(present, leaf.physical, &self.dictionary, &mut entries.values, budget)?;
            self.page.entries_left -= count;
            entries.count += count;
        }
        self.count_rows(rows, unstarted)?;
        if entries.repetitions.first().is_some_and(|level| *level > 0) {
            return Err(BAD_LEVELS.into());
        }
        budget.spend(entries.values.views.total_bytes())?;
        Ok(entries)
    }
}

/// Decodes what [`LeafReader::take_whole_page`] gave. Also says whether the values end where the page does.
pub(super) fn read_whole_page(page: Page, leaf: Leaf, budget: &Budget) -> Result<(Entries, bool)> {
    let (count, no_dictionary) = (page.values, Dense::default());
    budget.spend_on_values(count)?;
    let (mut page, mut entries) = (OpenPage::new(page, leaf)?, Entries::new(leaf, count, &no_dictionary));
    let present = page.read_definitions(count, &mut entries)?;
    page.values.read(present, leaf.physical, &no_dictionary, &mut entries.values, budget)?;
    entries.count = count;
    Ok((entries, matches!(&page.values, Encoded::Plain { data, at } if *at == data.len())))
}

impl OpenPage {
    fn empty(leaf: Leaf) -> Result<Self> {
        Self::new(
            Page { kind: PageKind::V2([0, 0]), values: 0, encoding: PLAIN, data: Buffer::default() },
            leaf,
        )
    }

    fn new(Page { kind, values, encoding, data }: Page, leaf: Leaf) -> Result<Self> {
        let mut at = 0;
        let mut levels = |which: usize, highest: u8| -> Result<Hybrid> {
            let mut input = &data[at..];
            let length = match kind {
                PageKind::Dictionary => return Err(Damage::Bad("a dictionary is out of place").into()),
                PageKind::V2(lengths) => lengths[which],
                PageKind::V1(_) if highest == 0 => 0,
                PageKind::V1(encodings) if encodings[which] == RLE => wire::unsigned(&mut input, 4)? as usize,
                PageKind::V1(_) => return Err(Error::unsupported("Parquet's deprecated BIT_PACKED levels")),
            };
            wire::take(&mut input, length)?;
            at = data.len() - input.len();
            let levels: Buffer = data.slice_with_length(at - length, length);
            Ok(Hybrid::new(levels, (u8::BITS - highest.leading_zeros()) as usize)?)
        };
        let (repetitions, definitions) =
            (levels(0, leaf.levels.repetition)?, levels(1, leaf.levels.definition)?);
        let encoded = Encoded::new(encoding, leaf.physical, data.slice(at))?;
        Ok(Self { entries_left: values, size: data.len(), repetitions, definitions, values: encoded })
    }

    /// How many of the next entries belong to the current row or to the `unstarted` ones.
    fn read_repetitions(&mut self, unstarted: &mut usize, entries: &mut Entries) -> Parsed<usize> {
        if entries.leaf.levels.repetition == 0 {
            let count = self.entries_left.min(*unstarted);
            *unstarted -= count;
            return Ok(count);
        }
        let levels = self.repetitions.peek(self.entries_left)?;
        let mut is_wanted = |level: &&u32| {
            **level > 0 || unstarted.checked_sub(1).inspect(|left| *unstarted = *left).is_some()
        };
        let count = levels.iter().take_while(&mut is_wanted).count();
        append_levels(&mut entries.repetitions, &levels[..count], entries.leaf.levels.repetition)?;
        self.repetitions.advance(count);
        Ok(count)
    }

    /// Gives how many of the entries are values.
    fn read_definitions(&mut self, count: usize, entries: &mut Entries) -> Parsed<usize> {
        let (highest, levels) = (entries.leaf.levels.definition, &mut entries.definitions);
        let may_stay_empty = levels.is_empty() && entries.leaf.levels.repetition == 0;
        if highest == 0 || (may_stay_empty && self.definitions.skip_run(highest.into(), count)?) {
            return Ok(count);
        }
        levels.resize(entries.count, highest);
        self.definitions.read(count, |next| append_levels(levels, next, highest))?;
        Ok(memchr::memchr_iter(highest, &levels[entries.count..]).count())
    }
}

fn append_levels(levels: &mut Vec<u8>, next: &[u32], highest: u8) -> Parsed<()> {
    let start = levels.len();
    levels.extend(next.iter().map(|level| *level as u8));
    if levels[start..].iter().fold(0, |max, level| *level.max(&max)) > highest {
        Err(BAD_LEVELS)
    } else {
        Ok(())
    }
}
