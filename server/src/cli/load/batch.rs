//! Loads a set of files: survey them all, make the table fit them, then upload and COPY.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::sync::Arc;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use moulin_config::Settings;
use moulin_engine::map_in_order;
use moulin_formats::ReadAt;
use moulin_formats::survey::{Binding, Hints, Input, Survey, new_columns};
use moulin_types::{ObjectName, quote_identifier};

use super::report::Report;
use super::source::{SourceFile, Version};
use super::table::{stage_in_sql, table_in_sql};
use crate::cli::client::{Client, Record};
use crate::cli::output::count;
use crate::cli::transfer::{Stage, TRANSFERS_MAX};
use crate::load_target::{Table, listed};
use moulin_types::quote_text;

const STAGE_FOLDER: &str = "moulin-load/";
/// As many as FILES takes.
const COPY_FILES_MAX: usize = 1000;
/// The stage holds about this much at a time.
const STAGED_BYTES_MAX: u64 = 1 << 30;

pub struct Loader<'a> {
    pub client: &'a Client,
    pub table: ObjectName,
    pub hints: Hints,
    pub reload_changed: bool,
    pub settings: Settings,
}

struct Surveyed {
    file: SourceFile,
    survey: Survey,
}

/// The files that wait in the stage, by the clauses of the COPY that loads them.
type Staged<'a> = BTreeMap<(String, String), Vec<&'a Surveyed>>;

/// Moves the progress bar as it is read.
struct Tracked {
    file: File,
    size: u64,
    bar: ProgressBar,
}

impl ReadAt for Tracked {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset).inspect(|&read| self.bar.inc(read as u64))
    }
}

impl Loader<'_> {
    /// Prints what happened, and returns whether every row is now in the table.
    pub fn load(&self, mut files: Vec<SourceFile>) -> Result<bool> {
        let mut report = Report::new()?;
        while !files.is_empty() {
            files = self.load_round(files, &mut report)?;
        }
        report.finish(&self.table)
    }

    /// Returns the files that must be surveyed again, against the table as it has become.
    fn load_round(&self, files: Vec<SourceFile>, report: &mut Report) -> Result<Vec<SourceFile>> {
        let mut table = Table::find(self.client, &self.table)?;
        let mut surveyed = self.survey(files, &table, report)?;
        // Files that name their columns shape a new table, and otherwise the first file does.
        let is_named = |one: &Surveyed| matches!(one.survey.binding, Binding::Listed | Binding::ByName);
        let shape =
            |one: &Surveyed| (!is_named(one)).then_some((one.survey.binding, one.survey.fields.len()));
        let leading = surveyed.iter().find(|one| is_named(one)).or(surveyed.first()).and_then(shape);
        let later = surveyed.extract_if(.., |one| table.columns.is_empty() && shape(one) != leading);
        let mut later: Vec<_> = later.map(|one| one.file).collect();

        let new = new_columns(surveyed.iter().map(|one| &one.survey), &table.columns)?;
        if !new.is_empty() {
            table.extend(self.client, &self.table, &new)?;
            let verb = if table.columns.is_empty() { "Created" } else { "Added to" };
            table = Table::find(self.client, &self.table)?;
            if !table.columns.ends_with(&new) {
                later.extend(surveyed.into_iter().map(|one| one.file));
                return Ok(later);
            }
            let shown = new.iter().map(|column| {
                let sql_type =
                    column.sql_type.to_string().replace(&moulin_types::SqlType::TEXT.to_string(), "VARCHAR");
                format!("{} {sql_type}", quote_identifier(&column.name))
            });
            report.note(format_args!(
                "{verb} table {}: {}",
                self.table,
                shown.collect::<Vec<_>>().join(", ")
            ));
        }
        self.send(&surveyed, &table, report).map(|()| later)
    }

    fn input<'a>(&self, file: &'a SourceFile, bar: &ProgressBar) -> Result<Input<'a>> {
        Ok(Input {
            bytes: Arc::new(Tracked {
                file: File::open(&file.path)?,
                size: file.version.size,
                bar: bar.clone(),
            }),
            name: file.shown.rsplit('/').next().unwrap_or_default(),
            threads: self.settings.threads,
            record_bytes_max: usize::try_from(self.settings.record_size_max.as_u64())?,
        })
    }

    fn survey(&self, files: Vec<SourceFile>, table: &Table, report: &mut Report) -> Result<Vec<Surveyed>> {
        let (threads, total_bytes) =
            (self.settings.threads, files.iter().map(|file| file.version.size).sum());
        report.begin("Reading", total_bytes);
        let (bar, mut done_bytes, mut surveyed) = (report.bar.clone(), 0, Vec::new());
        let survey = |file: SourceFile| {
            // Each file gets its share of the threads.
            let threads = (threads as u64 * file.version.size).div_ceil(total_bytes.max(1)) as usize;
            let input = self.input(&file, &bar).map(|input| Input { threads, ..input });
            let survey = input.and_then(|input| Ok(Survey::of(&input, &self.hints, &table.columns)?));
            anyhow::Ok((file, survey))
        };
        map_in_order(threads, files.into_iter().map(Ok), survey, |(file, survey)| {
            done_bytes += file.version.size;
            bar.set_position(done_bytes);
            match survey {
                Ok(survey) if survey.fields.is_empty() => {
                    report.totals.files_skipped += 1;
                    report.note(format_args!("{}: it is empty", file.shown));
                }
                survey => match survey.and_then(|survey| table.check(&survey).map(|()| survey)) {
                    Ok(survey) => surveyed.push(Surveyed { file, survey }),
                    Err(cause) => report.failed(&file.shown, cause),
                },
            }
            Ok(())
        })?;
        Ok(surveyed)
    }

    fn send(&self, surveyed: &[Surveyed], table: &Table, report: &mut Report) -> Result<()> {
        report.begin("Uploading", surveyed.iter().map(|one| one.file.version.size).sum());
        let (bar, mut rest) = (report.bar.clone(), surveyed.iter().peekable());
        while rest.peek().is_some() {
            let stage = self.client.open_upload(&stage_in_sql(&self.table, STAGE_FOLDER))?;
            let (mut staged, mut bytes) = (Staged::new(), 0);
            bar.set_message("Uploading");
            let round = std::iter::from_fn(|| {
                rest.next_if(|_| bytes < STAGED_BYTES_MAX).inspect(|one| bytes += one.file.version.size)
            });
            let upload = |one| anyhow::Ok((one, self.upload(&stage, one, table, &bar)));
            map_in_order(TRANSFERS_MAX, round.take(COPY_FILES_MAX).map(Ok), upload, |(one, uploaded)| {
                match uploaded {
                    Ok(clauses) => staged.entry(clauses).or_default().push(one),
                    Err(cause) => report.failed(&one.file.shown, cause),
                }
                Ok(())
            })?;
            bar.set_message("Loading");
            for ((columns, options), files) in staged {
                let copied = self.copy(&columns, &options, &files, table, report);
                let removed = self.remove(&files);
                copied.and(removed)?;
            }
        }
        Ok(())
    }

    /// Returns the column list and the options of the COPY that loads the file.
    fn upload(
        &self,
        stage: &Stage,
        one: &Surveyed,
        table: &Table,
        bar: &ProgressBar,
    ) -> Result<(String, String)> {
        let Surveyed { file, survey } = one;
        let needs_copy = survey.needs_tidy_copy(&table.columns);
        let content = if needs_copy {
            let mut copy = BufWriter::new(tempfile::tempfile()?);
            survey.write_tidy_copy(&self.input(file, &ProgressBar::hidden())?, &table.columns, &mut copy)?;
            copy.flush()?;
            let mut copy = copy.into_inner()?;
            copy.rewind()?;
            copy
        } else {
            File::open(&file.path)?
        };
        let size = content.metadata()?.len();
        stage.send(&file.staged_name(), &mut bar.wrap_read(content.take(size)), size)?;
        ensure!(
            Version::from(&fs::metadata(&file.path)?) == file.version,
            "It changed while it was being read."
        );

        Ok(table.copy_clauses(survey, needs_copy)?)
    }

    fn copy(
        &self,
        columns: &str,
        options: &str,
        files: &[&Surveyed],
        table: &Table,
        report: &mut Report,
    ) -> Result<()> {
        let names: Vec<_> = files.iter().map(|one| one.file.staged_name()).collect();
        // Every option that the table's STAGE_COPY_OPTIONS could turn against the promises of this command.
        let results = self.client.records(&format!(
            "COPY INTO {} {columns} FROM {} FILES = ({}) {options} ON_ERROR = CONTINUE ON_FILE_CHANGE = {} \
             FORCE = FALSE RETURN_FAILED_ONLY = FALSE",
            table_in_sql(&self.table),
            stage_in_sql(&self.table, STAGE_FOLDER),
            names.iter().map(|name| quote_text(name)).collect::<Vec<_>>().join(", "),
            if self.reload_changed { "APPEND" } else { "FAIL" },
        ))?;
        let by_name: BTreeMap<_, _> =
            results.iter().map(|row| (row.text("file").rsplit('/').next(), row)).collect();
        for (one, name) in files.iter().zip(&names) {
            match by_name.get(&Some(name)) {
                Some(result) => account(one, result, table, report),
                None => report.failed(&one.file.shown, "COPY did not take it."),
            }
        }
        Ok(())
    }

    fn remove(&self, files: &[&Surveyed]) -> Result<()> {
        let hashes: Vec<_> = files
            .iter()
            .filter_map(|one| Some(one.file.staged_name().split_once('-')?.0.to_owned()))
            .collect();
        let stage = stage_in_sql(&self.table, STAGE_FOLDER);
        self.client.execute(&format!("REMOVE {stage} PATTERN = '.*({})-.*'", hashes.join("|"))).map(drop)
    }
}

/// Reports one row of COPY's result.
fn account(Surveyed { file, survey }: &Surveyed, result: &Record, table: &Table, report: &mut Report) {
    let number = |column| result.text(column).parse::<u64>().unwrap_or_default();
    let (loaded, rejected) =
        (number("rows_loaded"), number("rows_parsed").saturating_sub(number("rows_loaded")));
    let place = match (result.text("first_error_line"), result.text("first_error_column_name")) {
        ("", _) => String::new(),
        (line, "") => format!("At line {line}: "),
        (line, column) => format!("At line {line}, {column}: "),
    };
    let first_error = format!("{place}{}", result.text("first_error"));
    match result.text("status") {
        "LOAD_SKIPPED" => return report.totals.files_skipped += 1,
        "LOAD_FAILED" if first_error.starts_with("File was loaded before") => {
            let advice = "Give --reload-changed to add all of its rows beside the old ones.";
            return report
                .failed(&file.shown, format_args!("It has been edited since it was loaded. {advice}"));
        }
        "LOAD_FAILED" => report.failed(&file.shown, &first_error),
        _ => {
            report.totals.files_loaded += 1;
            let filled = table.columns_for(survey);
            let absent: Vec<_> = table
                .columns
                .iter()
                .map(|column| &column.name)
                .filter(|name| !filled.contains(name))
                .collect();
            let lacks = (!absent.is_empty() && survey.binding == Binding::Listed)
                .then(|| format!("it lacks {}", listed(absent)));
            survey
                .notes
                .iter()
                .chain(&lacks)
                .for_each(|note| report.note(format_args!("{}: {note}", file.shown)));
            if rejected > 0 {
                report.note(format_args!(
                    "error: {}: {} rejected. {first_error}",
                    file.shown,
                    count(rejected, "row")
                ));
            }
        }
    }
    report.totals.rows_loaded += loaded;
    report.totals.rows_rejected += rejected;
}
