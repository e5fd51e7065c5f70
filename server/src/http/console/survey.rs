//! Works out how to load a file that the console has uploaded, as `moulin load` does for its own.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use moulin_engine::{Privilege, blocking};
use moulin_formats::survey::{Hints, Input, Style, Survey, new_columns};
use moulin_formats::{ReadAt, Target};
use moulin_ingest::stage::{FileStore, OpenFile};
use moulin_types::{Error, ErrorCode, OptionValue, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::http::App;
use crate::http::envelope::{Reply, read_json, success};
use crate::http::transfer::Grant;
use crate::load_target::Table;

const TIDY_SUFFIX: &str = ".tidy";

#[derive(Deserialize, Serialize)]
struct Column {
    name: String,
    #[serde(rename = "type")]
    type_name: String,
    nullable: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Choices {
    delimiter: Option<String>,
    encoding: Option<String>,
    header_line: Option<usize>,
    day_first: Option<bool>,
    decimal_comma: Option<bool>,
    skips_totals: Option<bool>,
}

#[derive(Deserialize)]
struct Asked {
    /// None if the table is yet to be created.
    columns: Vec<Column>,
    evolves: bool,
    hints: Choices,
}

impl From<Choices> for Hints {
    fn from(choices: Choices) -> Self {
        let Choices { delimiter, encoding, header_line, day_first, decimal_comma, skips_totals } = choices;
        let style = |is_european| if is_european { Style::European } else { Style::American };
        let (dates, numbers) = (day_first.map(style), decimal_comma.map(style));
        Self { delimiter, encoding, header_line, numbers, dates, skips_totals }
    }
}

struct Staged {
    file: Box<dyn OpenFile>,
    size: u64,
}

impl ReadAt for Staged {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }
}

/// The token of the file's PUT says which file is meant.
pub async fn survey(State(app): State<Arc<App>>, grant: Grant, body: Bytes) -> Reply {
    Ok(success(blocking(move || plan(&app, &grant, read_json(&body)?)).await?))
}

/// Blocks.
fn plan(
    app: &App,
    Grant { answer, stage, key }: &Grant,
    Asked { columns, evolves, hints }: Asked,
) -> Result<Json> {
    let (stages, context) = (app.ingest.stages(), app.engine.context_after(answer.state.clone()));
    for need in [Privilege::Read, Privilege::Write] {
        stages.authorize_transfer(&context, need, *stage)?;
    }
    let gone = || Error::new(ErrorCode::FileNotFound, "The file is no longer in the stage. Upload it again.");
    let file = stages.internal_files(*stage)?.open(key)?.ok_or_else(gone)?;
    let size = file.version().map_err(|error| Error::io("read a staged file", error))?.size;
    let (name, settings) = (key.rsplit('/').next().unwrap_or(key), app.engine.settings());
    let input = Input {
        bytes: Arc::new(Staged { file, size }),
        name,
        threads: settings.threads,
        record_bytes_max: usize::try_from(settings.record_size_max.as_u64()).unwrap_or(usize::MAX),
    };

    let target = |Column { name, type_name, nullable }| {
        Ok(Target { name, sql_type: moulin_sql::parse_type(&type_name)?, nullable })
    };
    let mut table = Table { columns: columns.into_iter().map(target).collect::<Result<_>>()?, evolves };
    let survey = Survey::of(&input, &hints.into(), &table.columns)?;
    if survey.fields.is_empty() {
        return Err(Error::new(ErrorCode::BadFile, "The file has no records."));
    }
    table.check(&survey).map_err(|cause| Error::new(ErrorCode::BadFile, cause.to_string()))?;
    let added = new_columns([&survey].into_iter(), &table.columns)?;
    table.columns.extend(added.iter().cloned());

    let is_tidied = survey.needs_tidy_copy(&table.columns);
    if is_tidied {
        let mut copy = stages.begin_upload(*stage, &format!("{key}{TIDY_SUFFIX}"))?;
        let mut buffered = BufWriter::new(&mut copy);
        survey.write_tidy_copy(&input, &table.columns, &mut buffered)?;
        buffered.flush().map_err(|error| Error::io("store a file", error))?;
        drop(buffered);
        copy.finish(true)?;
    }
    let (column_list, options) = table.copy_clauses(&survey, is_tidied)?;
    let column =
        |Target { name, sql_type, nullable }| Column { name, type_name: sql_type.to_string(), nullable };
    Ok(json!({
        "added": added.into_iter().map(column).collect::<Vec<_>>(),
        "notes": survey.notes,
        "format": survey.format(false)?.get("TYPE").and_then(OptionValue::as_text).unwrap_or("CSV"),
        "file": format!("{name}{}", if is_tidied { TIDY_SUFFIX } else { "" }),
        "columnList": column_list,
        "options": options,
    }))
}
