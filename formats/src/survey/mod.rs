//! Works out how to load a file about which nothing is said, for `moulin load`.
//!
//! The start of the file gives its format. Then every value is read, since one late `00123` or `1.005`
//! decides a column's type as much as the first. What could be read in two ways is an error that names the
//! flag which settles it.

mod column;
mod input;
mod layout;
mod matcher;
mod pattern;
mod scan;
mod spelling;
mod style;
#[cfg(test)]
mod tests;
mod tidy;

use std::io::{Read, Write};

use moulin_types::{Error, ErrorCode, OptionValue, Options, Result, SqlType, quote_identifier};

use crate::compression::read_error;
use crate::infer::kind::{Kind, Profile};
use crate::infer::{Columns, Fit};
use crate::{FileFormat, Target};
use column::Findings;
pub use input::Input;
use input::file_type;
use layout::Layout;
pub use matcher::{Binding, Matcher};
pub use spelling::Style;
use style::choose_style;

const SAMPLE_BYTES: u64 = 1 << 20;

/// What the user has said about the files.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    pub delimiter: Option<String>,
    pub encoding: Option<String>,
    /// From 1; 0 says that there is no header.
    pub header_line: Option<usize>,
    pub numbers: Option<Style>,
    pub dates: Option<Style>,
    /// Whether rows that look like sums of others are left out.
    pub skips_totals: Option<bool>,
}

pub struct Field {
    pub name: String,
    profile: Profile,
    /// The style to tidy it in, unless it goes into a text column.
    style: Option<Style>,
}

pub struct Survey {
    pub binding: Binding,
    /// None for a file without records.
    pub fields: Vec<Field>,
    /// What the user should know of how the file is read.
    pub notes: Vec<String>,
    format: Options,
    layout: Option<Layout>,
    has_untidy_rows: bool,
}

fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadFile, message)
}

fn with_option(options: &Options, key: &str, value: impl ToString) -> Result<Options> {
    let mut one = Options::default();
    one.insert(key, OptionValue::Text(value.to_string()))?;
    Ok(options.clone().overridden_by(one))
}

impl Survey {
    /// `table` has the table's columns, or none if it is yet to be created.
    pub fn of(input: &Input, hints: &Hints, table: &[Target]) -> Result<Self> {
        let mut format = Options::default();
        if let Some(encoding) = &hints.encoding {
            format = with_option(&format, "ENCODING", encoding)?;
        }
        let mut sample = Vec::new();
        let text = input.text(&FileFormat::from_options(format.clone())?)?;
        let is_whole =
            (text.take(SAMPLE_BYTES).read_to_end(&mut sample).map_err(read_error)? as u64) < SAMPLE_BYTES;
        let sample = sample.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&sample);
        let mut survey = Self {
            binding: Binding::ByName,
            fields: Vec::new(),
            notes: Vec::new(),
            format: Options::default(),
            layout: None,
            has_untidy_rows: false,
        };
        match file_type(sample, input.name)? {
            "CSV" => {
                let layout = Layout::sniff(sample, is_whole, hints, table)?;
                survey.format = layout.options.clone().overridden_by(format);
                survey.delimited(input, layout, hints, table)?;
            }
            name => {
                survey.format = with_option(&Options::default(), "TYPE", name)?;
                if name == "JSON" && sample.trim_ascii_start().starts_with(b"[") {
                    survey.format = with_option(&survey.format, "STRIP_OUTER_ARRAY", "TRUE")?;
                }
                survey.records(input, table)?;
            }
        }
        Ok(survey)
    }

    /// Surveys a format whose records name their fields.
    fn records(&mut self, input: &Input, table: &[Target]) -> Result<()> {
        let format = FileFormat::from_options(self.format.clone())?;
        let matcher = Matcher::new(table, Binding::ByName);
        let columns = match format.type_name() {
            "XML" => Some(Columns::default()),
            // Bytes get a BINARY column. The load still reads them as text for a VARCHAR that exists.
            "PARQUET" => {
                let format = FileFormat::from_options(with_option(&self.format, "BINARY_AS_TEXT", false)?)?;
                scan::members(input, &format, &matcher)?
            }
            _ => scan::members(input, &format, &matcher)?,
        };
        let Some(Columns { all, .. }) = columns else { return Ok(()) };
        let names_none = all.iter().all(|column| matcher.column(0, &column.name).is_none());
        if all.is_empty() || (names_none && matches!(table, [only] if only.sql_type.is_semi_structured())) {
            let mut profile = Profile::default();
            profile.add(Kind::Declared(SqlType::Variant));
            (self.binding, self.fields) =
                (Binding::Whole, vec![Field { name: "RECORD".to_owned(), profile, style: None }]);
        } else {
            self.fields = all
                .into_iter()
                .map(|column| Field { name: column.name, profile: column.profile, style: None })
                .collect();
        }
        Ok(())
    }

    fn delimited(&mut self, input: &Input, layout: Layout, hints: &Hints, table: &[Target]) -> Result<()> {
        self.binding = if layout.header.is_empty() { Binding::Positional } else { Binding::Listed };
        if let Some(title) = &layout.title {
            let title = moulin_types::excerpt(title.as_bytes());
            self.notes.push(format!(
                "passed over the title '{title}'; the header ends at line {}",
                layout.csv.skip_header
            ));
        } else if layout.header.is_empty() && layout.width > 0 && hints.header_line.is_none() {
            self.notes.push("found no header, so the first line is a row".to_owned());
        }
        self.notes.extend(
            layout
                .units
                .iter()
                .map(|unit| format!("passed over the row of units, such as '{unit}', below the header")),
        );
        let (names, matcher) = (layout.names(), Matcher::new(table, self.binding));
        let target =
            |(index, name): (usize, &String)| matcher.column(index, name).map(|column| column.sql_type);
        let blank =
            names.iter().enumerate().map(|field| Findings { target: target(field), ..Findings::default() });
        let format = FileFormat::from_options(self.format.clone())?;
        let scanned = scan::fields(input, &format, &layout, blank.collect())?;
        self.has_untidy_rows = scanned.has_untidy_rows;
        // Above nothing but words, a header looks like any other row.
        if self.binding == Binding::Listed
            && hints.header_line.is_none()
            && table.is_empty()
            && scanned.columns.iter().all(|column| column.is_text() && column.stray_text().is_none())
        {
            let line = layout.csv.skip_header;
            self.notes
                .push(format!("took line {line} for the header; --header-line 0 would load it as a row"));
        }
        for (name, findings) in names.into_iter().zip(&scanned.columns) {
            let style =
                choose_style(&name, findings, &scanned.columns, hints, &layout.csv.dialect.field_delimiter)?;
            let field = self.field(name, findings, style)?;
            self.fields.push(field);
        }
        self.layout = Some(layout);
        Ok(())
    }

    fn field(&mut self, name: String, findings: &Findings, style: Style) -> Result<Field> {
        let (reading, other) = (&findings.by_style[style as usize], &findings.by_style[1 - style as usize]);
        let mut profile = findings.common;
        profile.merge(reading.profile);
        if other.proof.is_some() {
            profile.add(Kind::Text);
        }
        if let (Some(value), Some(target)) = (&reading.damaged, findings.target) {
            return Err(would_be_changed(&name, &format!("'{value}'"), target));
        }
        let is_typed = !matches!(
            findings.target.unwrap_or(profile.sql_type(Fit::Roomy)),
            SqlType::Varchar { .. } | SqlType::Null
        );
        let blamed =
            findings.stray_text().or(other.proof.as_deref().filter(|_| !findings.is_text() && !is_typed));
        self.notes
            .extend(blamed.map(|value| format!("column {name} is text because of values such as '{value}'")));
        if let Some(word) = findings.missing.as_ref().filter(|word| is_typed && !word.is_empty()) {
            self.notes.push(format!("'{word}' in column {name} is read as NULL"));
        }
        Ok(Field { name, profile, style: (reading.respells || findings.missing.is_some()).then_some(style) })
    }

    /// The FILE_FORMAT of the file, or of its tidy copy.
    pub fn format(&self, of_copy: bool) -> Result<Options> {
        let mut format = self.format.clone();
        if of_copy {
            format.take("ENCODING");
            format = with_option(&format, "COMPRESSION", "NONE")?;
        }
        Ok(format)
    }

    /// The style in which each field must be respelled for its column of `table`.
    fn styles(&self, table: &[Target]) -> Vec<Option<Style>> {
        let matcher = Matcher::new(table, self.binding);
        let style = |(index, field): (usize, &Field)| {
            let column = matcher.column(index, &field.name)?;
            field.style.filter(|_| !matches!(column.sql_type, SqlType::Varchar { .. }))
        };
        self.fields.iter().enumerate().map(style).collect()
    }

    /// Whether a load into `table` would misread or reject something of the file as it is.
    pub fn needs_tidy_copy(&self, table: &[Target]) -> bool {
        self.has_untidy_rows || self.styles(table).iter().any(Option::is_some)
    }

    /// Writes a copy of delimited text that a load into `table` reads as the file was meant.
    pub fn write_tidy_copy(&self, input: &Input, table: &[Target], out: &mut impl Write) -> Result<()> {
        let layout = self.layout.as_ref().ok_or_else(|| Error::internal("only delimited text is tidied"))?;
        let styles = self.styles(table);
        let format = FileFormat::from_options(self.format.clone())?;
        let failed = |cause| Error::io("write a temporary file", cause);
        let (mut splitter, mut text) = (input.split(&format)?, Vec::new());
        input.text(&format)?.take(splitter.position()).read_to_end(&mut text).map_err(read_error)?;
        loop {
            out.write_all(&text).map_err(failed)?;
            let Some(block) = splitter.next_block()? else { return Ok(()) };
            text.clear();
            layout.tidy(block.bytes(), &styles, &mut text);
        }
    }
}

/// The columns that a table needs beside its own in order to take all these files, in the order they come.
pub fn new_columns<'a>(surveys: impl Iterator<Item = &'a Survey>, table: &[Target]) -> Result<Vec<Target>> {
    let (mut columns, mut first_spellings) = (Columns::ignoring_case(true), foldhash::HashMap::default());
    for survey in surveys {
        let matcher = Matcher::new(table, survey.binding);
        for (index, field) in survey.fields.iter().enumerate() {
            if matcher.column(index, &field.name).is_none() {
                let name: &String = first_spellings.entry(matcher.key(&field.name)).or_insert(&field.name);
                columns.entry(name)?.profile.merge(field.profile);
            }
        }
    }
    let target = |column: crate::infer::Column| {
        let upper = column.name.to_uppercase();
        Target {
            name: if column.name.is_ascii() && quote_identifier(&upper) == upper {
                upper
            } else {
                column.name
            },
            sql_type: Some(column.profile.sql_type(Fit::Roomy))
                .filter(|known| *known != SqlType::Null)
                .unwrap_or(SqlType::TEXT),
            nullable: true,
        }
    };
    Ok(columns.all.into_iter().map(target).collect())
}

fn would_be_changed(name: &str, value: &str, target: SqlType) -> Error {
    refusal(format!(
        "Column {name} holds {value}, which the table's {target} would change. Load into a new table, which \
         gets a type that fits, or use COPY INTO to have it converted."
    ))
}
