//! LIST and REMOVE, and the checks that come before a client's PUT or GET moves any bytes.

use md5::{Digest, Md5};
use moulin_engine::{
    Body, Download, Outcome, Privilege, StatementContext, StatementKind, Upload, map_in_order, text_columns,
};
use moulin_sql::{Get, Put, StageLocation};
use moulin_storage::ObjectId;
use moulin_types::{Error, Options, Result, Rows, SqlType};
use tokio_util::sync::CancellationToken;

use super::{Location, Pattern, Stage, StagedFile, Stages, bad_key, is_plain_key};

const SOURCE_COMPRESSIONS: [&str; 8] =
    ["auto_detect", "gzip", "bz2", "brotli", "zstd", "deflate", "raw_deflate", "none"];

/// Each waits for a disk or a round trip.
const REMOVALS_AT_ONCE: usize = 16;

impl Stages {
    pub(super) fn list(
        &self,
        context: &StatementContext,
        location: &StageLocation,
        options: Options,
    ) -> Result<Outcome> {
        let location = self.resolve(context, Privilege::Read, location)?;
        let stage = &location.stage;
        let rows = matching_files(context, &location, options, "LIST")?.into_iter().map(
            |StagedFile { key, version }| {
                // Somebody else's files may be far too large to read for a listing.
                let md5 =
                    if stage.is_internal() { md5_of(context.cancel(), stage, &key)? } else { version.etag };
                let modified = version.modified.strftime("%a, %-d %b %Y %H:%M:%S GMT").to_string();
                Ok(vec![stage.display_name(&key).into(), version.size.into(), md5.into(), modified.into()])
            },
        );
        let columns = [
            ("name", SqlType::TEXT),
            ("size", SqlType::INTEGER),
            ("md5", SqlType::TEXT),
            ("last_modified", SqlType::TEXT),
        ];
        Ok(Outcome::rows(StatementKind::List, Rows::new(&columns, rows.collect::<Result<Vec<_>>>()?)?))
    }

    /// Once the first file is gone, it runs to the end whether or not the statement is cancelled.
    pub(super) fn remove(
        &self,
        context: &StatementContext,
        location: &StageLocation,
        options: Options,
    ) -> Result<Outcome> {
        let location = self.resolve(context, Privilege::Write, location)?;
        let mut rows = Vec::new();
        let files = matching_files(context, &location, options, "REMOVE")?.into_iter().map(Ok);
        let remove = |file: StagedFile| Ok(location.stage.files().remove(&file.key)?.then_some(file.key));
        map_in_order(REMOVALS_AT_ONCE, files, remove, |removed| {
            rows.extend(removed.map(|key| vec![location.stage.display_name(&key).into(), "removed".into()]));
            Ok::<_, Error>(())
        })?;
        Ok(Outcome::rows(StatementKind::Remove, Rows::new(&text_columns(&["name", "result"]), rows)?))
    }

    /// Changes nothing, since some clients send the statement again for each file.
    pub(super) fn put(
        &self,
        context: &StatementContext,
        Put { source, location, mut options }: Put,
    ) -> Result<Outcome> {
        let Location { stage, prefix } = self.resolve(context, Privilege::Write, &location)?;
        let folder = prefix.trim_end_matches('/');
        if !folder.is_empty() && !is_plain_key(folder) {
            return Err(bad_key(&prefix));
        }
        let upload = Upload {
            stage: internal_owner(&stage)?,
            prefix: if folder.is_empty() { String::new() } else { format!("{folder}/") },
            source,
            parallel: take_parallel(&mut options)?.unwrap_or(4),
            auto_compress: options.take_bool("AUTO_COMPRESS")?.unwrap_or(true),
            source_compression: options
                .take_choice("SOURCE_COMPRESSION", &SOURCE_COMPRESSIONS)?
                .unwrap_or("auto_detect")
                .to_owned(),
            overwrite: options.take_bool("OVERWRITE")?.unwrap_or(false),
        };
        options.finish("PUT")?;
        Ok(Outcome { kind: StatementKind::Put, body: Body::Upload(upload) })
    }

    pub(super) fn get(
        &self,
        context: &StatementContext,
        Get { location, target, mut options }: Get,
    ) -> Result<Outcome> {
        let location = self.resolve(context, Privilege::Read, &location)?;
        let stage = internal_owner(&location.stage)?;
        let parallel = take_parallel(&mut options)?.unwrap_or(10);
        let keys =
            matching_files(context, &location, options, "GET")?.into_iter().map(|file| file.key).collect();
        Ok(Outcome {
            kind: StatementKind::Get,
            body: Body::Download(Download { stage, keys, target, parallel }),
        })
    }
}

fn internal_owner(stage: &Stage) -> Result<ObjectId> {
    stage.owner.ok_or_else(|| Error::invalid("GET and PUT commands are not supported with external stage"))
}

fn take_parallel(options: &mut Options) -> Result<Option<u64>> {
    options.take_with("PARALLEL", |text| text.parse().ok().filter(|threads| (1..=99).contains(threads)))
}

/// `options` may hold a PATTERN and nothing else.
pub(crate) fn matching_files(
    context: &StatementContext,
    Location { stage, prefix }: &Location,
    mut options: Options,
    statement: &str,
) -> Result<Vec<StagedFile>> {
    let pattern = Pattern::take(&mut options)?;
    options.finish(statement)?;
    let mut files = stage.files().list(prefix)?;
    files.retain(|file| pattern.as_ref().is_none_or(|pattern| pattern.matches(&stage.full_path(&file.key))));
    if context.cancel().is_cancelled() { Err(Error::cancelled()) } else { Ok(files) }
}

pub(crate) fn md5_of(cancel: &CancellationToken, stage: &Stage, key: &str) -> Result<Option<String>> {
    let Some(file) = stage.files().open(key)? else { return Ok(None) };
    let (mut md5, mut buffer, mut offset) = (Md5::new(), vec![0; 64 << 10], 0);
    while !cancel.is_cancelled() {
        match file
            .read_at(&mut buffer, offset)
            .map_err(|error| Error::io(format_args!("read '{key}'"), error))?
        {
            0 => return Ok(Some(hex::encode(md5.finalize()))),
            length => {
                md5.update(&buffer[..length]);
                offset += length as u64;
            }
        }
    }
    Err(Error::cancelled())
}
