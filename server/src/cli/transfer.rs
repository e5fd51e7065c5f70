//! The client's half of PUT and GET: finding, compressing and moving the files.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use moulin_engine::map_in_order;
use moulin_formats::write::{FileEncoder, Part};
use serde::Deserialize;
use ureq::SendBody;
use ureq::http::StatusCode;

use super::client::{Answer, Client, Column, Row, expect_success};
use super::output::{one_line, progress_bar};
use crate::http::{ONLY_IF_ABSENT_HEADER, encode_path};

/// The most files that are moved at once.
pub const TRANSFERS_MAX: usize = 8;
const GZIP_PART_BYTES: u64 = 1 << 20;

/// How compressed files are recognised: by how they start or, lacking a signature, by their name.
const SIGNATURES: [(&[u8], &str); 5] = [
    (b"\x1f\x8b", "GZIP"),
    (b"BZh91AY", "BZIP2"),
    (b"\x28\xb5\x2f\xfd", "ZSTD"),
    (b"PAR1", "PARQUET"),
    (b"ORC\x0a", "ORC"),
];
const EXTENSIONS: [(&str, &str); 5] = [
    (".bz2", "BZIP2"),
    (".br", "BROTLI"),
    (".deflate", "DEFLATE"),
    (".raw_deflate", "RAW_DEFLATE"),
    (".orc", "ORC"),
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transfer {
    #[serde(rename = "src_locations")]
    sources: Vec<String>,
    stage_info: StageInfo,
    parallel: usize,
    #[serde(flatten)]
    direction: Direction,
}

#[derive(Deserialize)]
#[serde(tag = "command", rename_all = "UPPERCASE", rename_all_fields = "camelCase")]
enum Direction {
    Upload { auto_compress: bool, overwrite: bool, source_compression: String },
    Download { local_location: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StageInfo {
    location: String,
    creds: StageCredentials,
}

#[derive(Deserialize)]
struct StageCredentials {
    #[serde(rename = "GCS_ACCESS_TOKEN")]
    token: String,
}

impl Transfer {
    pub fn into_stage(self, client: &Client) -> Stage<'_> {
        Stage { client, info: self.stage_info, bar: ProgressBar::hidden() }
    }
}

pub struct Stage<'a> {
    client: &'a Client,
    info: StageInfo,
    bar: ProgressBar,
}

/// Stops at Ctrl-C.
struct Interruptible<'a, R>(&'a Client, R);

impl<R: Read> Read for Interruptible<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.go_on().map_err(io::Error::other)?;
        self.1.read(buffer)
    }
}

pub fn run(client: &Client, transfer: Transfer) -> Result<Answer<'static>> {
    let stage = Stage { client, info: transfer.stage_info, bar: progress_bar()? };
    let (threads, mut rows) = (transfer.parallel.min(TRANSFERS_MAX), Vec::new());
    let mut keep = |row| {
        rows.push(row);
        Ok(())
    };
    let names: &[&str] = match transfer.direction {
        Direction::Upload { auto_compress, overwrite, source_compression } => {
            for source in &transfer.sources {
                let upload = |path: PathBuf| {
                    let row = stage.upload(&path, &source_compression, auto_compress, overwrite);
                    row.with_context(|| format!("cannot upload {}", path.display()))
                };
                map_in_order(threads, matching_files(source)?.into_iter().map(Ok), upload, &mut keep)?;
            }
            &[
                "source",
                "target",
                "source_size",
                "target_size",
                "source_compression",
                "target_compression",
                "status",
            ]
        }
        Direction::Download { local_location } => {
            ensure!(!transfer.sources.is_empty(), "no file in the stage matches");
            refuse_twins(transfer.sources.iter().map(Path::new))?;
            let folder = expand_home(&local_location);
            fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
            let download = |name: &String| {
                stage.download(name, &folder).with_context(|| format!("cannot download {name}"))
            };
            map_in_order(threads, transfer.sources.iter().map(Ok), download, keep)?;
            &["file", "size", "status"]
        }
    };
    let column = |name: &&str| Column {
        name: (*name).to_owned(),
        type_name: if name.ends_with("size") { "fixed" } else { "text" }.to_owned(),
    };
    Ok(Answer { columns: names.iter().map(column).collect(), chunks: Box::new(std::iter::once(Ok(rows))) })
}

fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

fn matching_files(source: &str) -> Result<Vec<PathBuf>> {
    let pattern = expand_home(source);
    if pattern.is_file() {
        return Ok(vec![pattern]);
    }
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut files: Vec<_> =
        glob::glob_with(&pattern.to_string_lossy(), options)?.collect::<Result<_, _>>()?;
    files.retain(|path| path.is_file());
    ensure!(!files.is_empty(), "no file matches {source}");
    refuse_twins(files.iter().map(PathBuf::as_path))?;
    Ok(files)
}

/// Files travel without their folders, so one of two with the same name would be lost.
fn refuse_twins<'a>(mut paths: impl Iterator<Item = &'a Path>) -> Result<()> {
    let mut names = HashSet::new();
    match paths.find(|path| !names.insert(path.file_name())) {
        Some(twin) => bail!("{} has the same name as another of the files", twin.display()),
        None => Ok(()),
    }
}

fn detect_compression(file: &mut File, name: &str) -> io::Result<&'static str> {
    let mut start = Vec::new();
    file.take(8).read_to_end(&mut start)?;
    file.rewind()?;
    let by_signature =
        SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)).map(|(_, kind)| *kind);
    let by_name = EXTENSIONS.iter().find(|(extension, _)| name.ends_with(extension)).map(|(_, kind)| *kind);
    Ok(by_signature.or(by_name).unwrap_or("NONE"))
}

/// A temporary file, compressed on every core. Its bytes do not depend on their number.
fn gzipped(mut content: impl Read) -> Result<File> {
    let (mut file, mut encoder) = (tempfile::tempfile()?, FileEncoder::gzip()?);
    let mut next_part = || {
        let mut bytes = Vec::new();
        content.by_ref().take(GZIP_PART_BYTES).read_to_end(&mut bytes)?;
        anyhow::Ok((!bytes.is_empty()).then_some(bytes))
    };
    map_in_order(
        std::thread::available_parallelism().map_or(1, usize::from),
        std::iter::from_fn(|| next_part().transpose()),
        |bytes| Ok(Part::deflated(&bytes)?),
        |part| Ok(file.write_all(&encoder.append(part)?)?),
    )?;
    file.write_all(&encoder.finish()?)?;
    file.rewind()?;
    Ok(file)
}

impl Stage<'_> {
    fn url(&self, name: &str) -> String {
        format!("{}/{}{}", self.client.url, self.info.location, encode_path(name))
    }

    fn authorization(&self) -> String {
        format!("Bearer {}", self.info.creds.token)
    }

    fn showing(&self, doing: &str, name: &str, size: u64, content: impl Read) -> impl Read {
        self.bar.set_message(format!("{doing} {}", one_line(name)));
        self.bar.inc_length(size);
        Interruptible(self.client, self.bar.wrap_read(content))
    }

    /// Tells a lost connection from a fault of the local file, which a transfer reports in the same way.
    fn reached<T>(&self, outcome: Result<T, ureq::Error>) -> Result<T> {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
        match &outcome {
            Err(ureq::Error::Io(cause))
                if matches!(
                    cause.kind(),
                    BrokenPipe | ConnectionRefused | ConnectionReset | UnexpectedEof
                ) =>
            {
                outcome.with_context(|| self.client.lost())
            }
            _ => Ok(outcome?),
        }
    }

    /// Stores `size` bytes as they are.
    pub fn send(&self, name: &str, content: &mut dyn Read, size: u64) -> Result<()> {
        let request = self.client.agent.put(self.url(name)).header("Authorization", self.authorization());
        let reply = request.header("Content-Length", size).send(SendBody::from_reader(content));
        expect_success(self.reached(reply)?).map(drop)
    }

    fn upload(
        &self,
        path: &Path,
        declared_compression: &str,
        auto_compress: bool,
        overwrite: bool,
    ) -> Result<Row> {
        let source = path.file_name().and_then(|name| name.to_str()).context("its name is not UTF-8")?;
        let mut file = File::open(path)?;
        let source_size = file.metadata()?.len();
        let source_compression = match declared_compression.to_ascii_uppercase() {
            declared if declared == "AUTO_DETECT" => detect_compression(&mut file, source)?.to_owned(),
            declared => declared,
        };
        let (mut target, mut target_compression) = (source.to_owned(), source_compression.clone());
        if auto_compress && source_compression == "NONE" {
            file = gzipped(self.showing("Compressing", source, source_size, &file))?;
            (target, target_compression) = (format!("{source}.gz"), "GZIP".to_owned());
        }
        let mut request =
            self.client.agent.put(self.url(&target)).header("Authorization", self.authorization());
        if !overwrite {
            request = request.header(ONLY_IF_ABSENT_HEADER, "0");
        }
        let size = file.metadata()?.len();
        let mut content = self.showing("Uploading", &target, size, &file);
        let reply = request.header("Content-Length", size).send(SendBody::from_reader(&mut content));
        let reply = self.reached(reply)?;
        let (target_size, status) = match reply.status() {
            StatusCode::PRECONDITION_FAILED => (0, "SKIPPED"),
            _ => (expect_success(reply).map(|_| size)?, "UPLOADED"),
        };
        let sizes = [source_size, target_size].map(|size| size.to_string());
        let cells = [source, &target, &sizes[0], &sizes[1], &source_compression, &target_compression, status];
        Ok(cells.map(|cell| Some(cell.to_owned())).into())
    }

    /// The file appears whole or not at all.
    fn download(&self, name: &str, folder: &Path) -> Result<Row> {
        let path = folder.join(Path::new(name).file_name().context("it has no file name")?);
        let request = self.client.agent.get(self.url(name)).header("Authorization", self.authorization());
        let reply = self.reached(request.call())?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        let body = expect_success(reply)?;
        let size = body.content_length().unwrap_or_default();
        let copied = io::copy(&mut self.showing("Downloading", name, size, body.into_reader()), &mut file);
        let size = self.reached(copied.map_err(ureq::Error::from))?;
        file.persist(&path)?;
        Ok([name, &size.to_string(), "DOWNLOADED"].map(|cell| Some(cell.to_owned())).into())
    }
}
