//! Which of a table's columns each of a file's fields fills.

use crate::Target;

/// How a file's fields reach the table's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// The nth field fills the column that has its name.
    Listed,
    /// Without a header, the nth field fills the nth column.
    Positional,
    ByName,
    /// Each record is one value of a semi-structured column.
    Whole,
}

/// Names match whatever their case, and whether a space, a hyphen or an underscore joins their words.
pub(super) fn name_key(name: &str) -> String {
    name.to_uppercase().replace([' ', '-'], "_")
}

/// The table's columns, by name.
pub struct Matcher<'a> {
    table: &'a [Target],
    by_name: foldhash::HashMap<String, usize>,
    binding: Binding,
}

impl<'a> Matcher<'a> {
    pub fn new(table: &'a [Target], binding: Binding) -> Self {
        let mut matcher = Self { table, by_name: foldhash::HashMap::default(), binding };
        matcher.by_name = table
            .iter()
            .enumerate()
            .rev()
            .map(|(index, column)| (matcher.key(&column.name), index))
            .collect();
        matcher.by_name.extend(table.iter().enumerate().map(|(index, column)| (column.name.clone(), index)));
        matcher
    }

    pub(super) fn key(&self, name: &str) -> String {
        if self.binding == Binding::Listed { name_key(name) } else { name.to_uppercase() }
    }

    /// The column for the field with this place and name.
    pub fn column(&self, index: usize, name: &str) -> Option<&'a Target> {
        match (self.binding, self.table) {
            (Binding::Positional, _) => self.table.get(index),
            (Binding::Whole, [only]) => Some(only),
            _ => self
                .by_name
                .get(name)
                .or_else(|| self.by_name.get(&self.key(name)))
                .map(|&index| &self.table[index]),
        }
    }
}
