//! The files of one unload: their names, their sizes, and taking them back if it fails.

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::thread::{Scope, ScopedJoinHandle};

use moulin_formats::write::{Encoder, FileEncoder, Part};
use moulin_types::{Error, ErrorCode, Result, excerpt};
use uuid::Uuid;

use super::options::UnloadOptions;
use crate::stage::{Location, NewFile};

const NULL_PARTITION: &str = "__NULL__";
/// How many finished files may wait for the disk or the network.
const PUBLISHING_MAX: usize = 8;

#[derive(Default)]
pub(super) struct Written {
    pub key: String,
    pub rows: u64,
    pub plain_bytes: u64,
    pub bytes: u64,
}

struct Current {
    folder: String,
    encoder: FileEncoder,
    file: Box<dyn NewFile>,
    written: Written,
}

/// Unless it is finished, dropping it removes its files, except those that may have replaced others.
pub(super) struct Destination<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    location: &'env Location,
    options: &'env UnloadOptions,
    encoder: &'env Encoder,
    query_id: Uuid,
    files_by_folder: HashMap<String, u64>,
    current: Option<Current>,
    publishing: VecDeque<ScopedJoinHandle<'scope, Result<Written>>>,
    published: Vec<Written>,
}

impl<'scope, 'env> Destination<'scope, 'env> {
    pub fn new(
        scope: &'scope Scope<'scope, 'env>,
        location: &'env Location,
        options: &'env UnloadOptions,
        encoder: &'env Encoder,
        query_id: Uuid,
    ) -> Self {
        let (files_by_folder, publishing, published) = Default::default();
        Self {
            scope,
            location,
            options,
            encoder,
            query_id,
            files_by_folder,
            current: None,
            publishing,
            published,
        }
    }

    /// `partition` is the value of PARTITION BY, if there is one.
    pub fn append(&mut self, partition: Option<String>, part: Part) -> Result<()> {
        let folder = match self.options.partitioned {
            true => partition_folder(partition.as_deref().unwrap_or(NULL_PARTITION))?,
            false => String::new(),
        };
        let is_full = |Written { bytes, plain_bytes, .. }: &Written| {
            // The part will compress about as those before it did.
            let expected =
                u128::from(part.plain_bytes) * u128::from(*bytes) / u128::from(*plain_bytes).max(1);
            !self.options.single && u128::from(*bytes) + expected > self.options.file_bytes_max.into()
        };
        if self.current.as_ref().is_some_and(|current| current.folder != folder || is_full(&current.written))
        {
            self.publish()?;
        }
        let current = match self.current.take() {
            Some(current) => current,
            None => self.open(folder)?,
        };
        let Current { encoder, file, written, .. } = self.current.insert(current);
        written.rows += part.rows;
        written.plain_bytes += part.plain_bytes;
        write(file, written, &encoder.append(part)?)?;
        if self.options.single && written.bytes > self.options.file_bytes_max {
            let message = format!(
                "Max file size ({}) exceeded for unload single file mode. Raise MAX_FILE_SIZE, or unload to \
                 several files",
                self.options.file_bytes_max
            );
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        Ok(())
    }

    /// The files, once all are durable.
    pub fn finish(&mut self) -> Result<Vec<Written>> {
        self.publish()?;
        self.await_down_to(0)?;
        Ok(std::mem::take(&mut self.published))
    }

    fn open(&mut self, folder: String) -> Result<Current> {
        let count = self.files_by_folder.entry(folder.clone()).or_default();
        let number = std::mem::replace(count, *count + 1);
        let key = self.key(&folder, number);
        let file = self.location.stage.files().create(&key)?;
        Ok(Current {
            folder,
            encoder: self.encoder.start_file()?,
            file,
            written: Written { key, ..Written::default() },
        })
    }

    /// A path's last segment starts each file's name, or with PARTITION BY is the folder above the partitions.
    fn key(&self, folder: &str, number: u64) -> String {
        let path = &self.location.prefix;
        let mut key = match (path.is_empty() || path.ends_with('/'), self.options.partitioned) {
            (true, _) => format!("{path}{folder}data"),
            (false, true) => format!("{path}/{folder}data"),
            (false, false) => path.clone(),
        };
        if self.options.single {
            return key;
        }
        if !key.ends_with('_') {
            key.push('_');
        }
        let id = if self.options.include_query_id { format!("{}_", self.query_id) } else { String::new() };
        format!("{key}{id}0_0_{number}{}", self.encoder.extension())
    }

    fn publish(&mut self) -> Result<()> {
        let Some(Current { encoder, mut file, mut written, .. }) = self.current.take() else { return Ok(()) };
        write(&mut file, &mut written, &encoder.finish()?)?;
        let (location, overwrite) = (self.location, self.options.overwrite);
        self.publishing.push_back(self.scope.spawn(move || {
            if file.finish(overwrite)? {
                return Ok(written);
            }
            let message = format!(
                "Files already existing at the unload destination: {}. Use overwrite option to force unloading.",
                location.stage.display_name(&written.key)
            );
            Err(Error::new(ErrorCode::AlreadyExists, message))
        }));
        // A repeated unload fails on its first file, before it adds others beside the old ones.
        self.await_down_to(if self.published.is_empty() { 0 } else { PUBLISHING_MAX })
    }

    fn await_down_to(&mut self, count: usize) -> Result<()> {
        while self.publishing.len() > count
            && let Some(thread) = self.publishing.pop_front()
        {
            self.published.push(joined(thread)?);
        }
        Ok(())
    }
}

impl Drop for Destination<'_, '_> {
    fn drop(&mut self) {
        self.published.extend(self.publishing.drain(..).filter_map(|thread| joined(thread).ok()));
        for Written { key, .. } in self.published.iter().filter(|_| !self.options.overwrite) {
            if let Err(error) = self.location.stage.files().remove(key) {
                tracing::warn!(%error, key, "could not remove a file of a failed unload");
            }
        }
    }
}

fn joined<T>(thread: ScopedJoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| Error::internal("unloading stopped unexpectedly"))?
}

fn write(file: &mut Box<dyn NewFile>, written: &mut Written, bytes: &[u8]) -> Result<()> {
    written.bytes += bytes.len() as u64;
    file.write_all(bytes).map_err(|cause| Error::io(format_args!("write '{}'", written.key), cause))
}

/// The value as a path below the destination, which it must not be able to leave.
fn partition_folder(value: &str) -> Result<String> {
    let segments = || value.split('/').filter(|segment| !segment.is_empty());
    if segments().any(|segment| matches!(segment, "." | "..")) || value.contains(char::is_control) {
        let message = format!(
            "The value '{}' of PARTITION BY cannot name a folder: it holds '.', '..' or a control character",
            excerpt(value.as_bytes())
        );
        return Err(Error::new(ErrorCode::BadValue, message));
    }
    Ok(segments().flat_map(|segment| [segment, "/"]).collect())
}
