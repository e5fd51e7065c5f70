//! COPY INTO a table: choose the files, load them in one transaction, and report on each.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use moulin_engine::{Body, Outcome, StatementContext, StatementKind};
use moulin_sql::CopyInto;
use moulin_storage::ledger::{LoadRecord, LoadStatus};
use moulin_types::{Error, Options, Result, Rows, SqlType, Value};

use crate::error_tables;
use crate::load::{Applied, FileOutcome, FileReport, LoadFile, LoadPlan, Loader, Origin, Validation, purge};
use crate::stage::{Location, Pattern, Stages, key_below};

const NAMED_FILES_MAX: usize = 1000;

const RESULT_COLUMNS: [(&str, SqlType); 10] = [
    ("file", SqlType::TEXT),
    ("status", SqlType::TEXT),
    ("rows_parsed", SqlType::INTEGER),
    ("rows_loaded", SqlType::INTEGER),
    ("error_limit", SqlType::INTEGER),
    ("errors_seen", SqlType::INTEGER),
    ("first_error", SqlType::TEXT),
    ("first_error_line", SqlType::INTEGER),
    ("first_error_character", SqlType::INTEGER),
    ("first_error_column_name", SqlType::TEXT),
];

/// Blocks.
pub(crate) fn execute(
    context: &StatementContext,
    stages: &Stages,
    loader: &Loader,
    copy: &CopyInto,
) -> Result<Outcome> {
    let sized = context.warehouse_threads()?.map(|threads| loader.on_threads(threads));
    let loader = sized.as_ref().unwrap_or(loader);
    // Each lost race is another statement's commit, so the server as a whole always gets on.
    loop {
        let plan = LoadPlan::compile(context, stages, copy, Origin::Copy)?;
        let files = within_size_limit(loader, &plan, choose_files(plan.location(), copy.options.clone())?);
        let named = files.iter().any(|file| file.named);
        match plan.validation {
            None => context.note_load(),
            Some(Validation::Rows(wanted)) => {
                let (columns, batches) = loader.preview(&plan, &files, wanted, context.cancel())?;
                let stream = stream::iter(batches).map(Ok).boxed();
                return Ok(Outcome { kind: StatementKind::Copy, body: Body::Rows { columns, stream } });
            }
            Some(Validation::Errors | Validation::AllErrors) => {
                let rejects = loader.load(&plan, files, context.cancel())?.into_rejects();
                return error_tables::uncommitted(context, rejects.collect());
            }
        }
        let prepared = loader.load(&plan, files, context.cancel())?;
        let purged = plan.options.purge.then(|| plan.location().stage.clone());
        let then = move |reports: &[FileReport]| purged.iter().for_each(|stage| purge(stage, reports));
        if let Applied::Done(reports) = prepared.conclude(context, then)? {
            return Ok(Outcome::rows(StatementKind::Copy, result(&plan, reports, named)?));
        }
    }
}

/// The files up to the one that crosses SIZE_LIMIT. Those that were loaded before do not count, so that
/// repeating the statement works through the stage.
fn within_size_limit(loader: &Loader, plan: &LoadPlan, files: Vec<LoadFile>) -> Vec<LoadFile> {
    let Some(limit) = plan.options.size_limit else { return files };
    let (mut taken, mut bytes) = (Vec::new(), 0);
    for mut file in files {
        if bytes > limit {
            break;
        }
        // What keeps a file from being examined is for the load to report.
        file.version = file.version.or_else(|| plan.location().stage.files().stat(&file.key).ok()?);
        let is_due = |version: &_| !loader.is_known(plan, &file.key, version).unwrap_or(false);
        bytes += file.version.as_ref().filter(|version| is_due(version)).map_or(0, |version| version.size);
        taken.push(file);
    }
    taken
}

pub(crate) fn choose_files(location: &Location, mut options: Options) -> Result<Vec<LoadFile>> {
    let pattern = Pattern::take(&mut options)?;
    if let Some(names) = options.take_list("FILES")? {
        check_named_files(&names)?;
        let keys: BTreeSet<_> = names.iter().map(|name| key_below(&location.prefix, name)).collect();
        return Ok(keys
            .into_iter()
            .map(|key| LoadFile { key, version: None, named: true, received_at: None })
            .collect());
    }
    let listed = location.stage.files().list(&location.prefix)?.into_iter();
    let matching = listed.filter(|file| {
        pattern.as_ref().is_none_or(|pattern| pattern.matches(&location.stage.full_path(&file.key)))
    });
    Ok(matching
        .map(|file| LoadFile { key: file.key, version: Some(file.version), named: false, received_at: None })
        .collect())
}

pub(crate) fn check_named_files(names: &[String]) -> Result<()> {
    if names.len() > NAMED_FILES_MAX {
        return Err(Error::invalid(format_args!("FILES may name at most {NAMED_FILES_MAX} files")));
    }
    Ok(())
}

fn result(plan: &LoadPlan, reports: Vec<FileReport>, named: bool) -> Result<Rows> {
    let failed_only = plan.options.return_failed_only;
    let (mut rows, mut processed) = (Vec::new(), false);
    for FileReport { key, outcome, .. } in reports {
        let file = || plan.location().stage.display_name(&key);
        match outcome {
            FileOutcome::Recorded(record) => {
                processed = true;
                if !failed_only || record.status != LoadStatus::Loaded {
                    rows.push(recorded_row(file(), *record));
                }
            }
            FileOutcome::Unchanged if named && !failed_only => rows.push(skipped_row(file())),
            _ => {}
        }
    }
    if rows.is_empty() && !processed {
        return Ok(Rows::status("Copy executed with 0 files processed."));
    }
    Rows::new(&RESULT_COLUMNS, rows)
}

fn recorded_row(file: String, record: LoadRecord) -> Vec<Value> {
    let mut row = vec![
        file.into(),
        record.status.code().into(),
        record.rows_parsed.into(),
        record.rows_loaded.into(),
        record.error_limit.into(),
        record.errors_seen.into(),
    ];
    row.extend(crate::history::first_error_values(record.first_error));
    row
}

fn skipped_row(file: String) -> Vec<Value> {
    let mut row = vec![
        file.into(),
        "LOAD_SKIPPED".into(),
        0u64.into(),
        0u64.into(),
        Value::Null,
        1u64.into(),
        "File was loaded before.".into(),
    ];
    row.resize(RESULT_COLUMNS.len(), Value::Null);
    row
}
