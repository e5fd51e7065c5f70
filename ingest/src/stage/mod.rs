//! Stages: the places that files are loaded from.
//!
//! An internal stage is a folder of the server's, named after the id of the stage, table or user that owns
//! it, and is removed once its owner is gone for good. A `file://` stage is somebody else's folder, and every use of
//! it passes the [`Guard`]. Any other URL leads to a bucket or container. Everything here blocks.

mod ddl;
mod external;
mod files;
mod guard;
mod lease;
mod local;
mod pattern;
mod publish;
mod remote;
mod rights;
pub(crate) mod system;
#[cfg(test)]
mod tests;
mod transfer;
mod upload;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use moulin_config::Settings;
use moulin_engine::{Engine, Outcome, Privilege, StatementContext, TableProperties};
use moulin_sql::{Definition, ObjectType, ShowSubject, StageLocation, StageRef, Statement};
use moulin_storage::{Object, ObjectId, ObjectKind, Reach, Reader, Store, durable};
use moulin_types::{Error, ObjectName, Options, Result, excerpt};
use parking_lot::Mutex;

pub(crate) use ddl::{DIRECTORY, directory_options, is_cloned, privileges_on};
pub use files::{FileStore, FileVersion, NewFile, OpenFile, Opening, StagedFile, Writer};
pub use local::{LocalFiles, WatchFolder};
pub use pattern::Pattern;
pub(crate) use rights::require_create_integration;
pub(crate) use transfer::{matching_files, md5_of};
pub use upload::Upload;

use ddl::StageSpec;
use external::{External, take_access};
use guard::{Guard, real_path};
use local::folder_of;
use remote::{Buckets, RemoteFiles};

use crate::cloud::CloudUrl;

/// How the URLs of files in internal stages begin.
pub(crate) const INTERNAL_SCHEME: &str = "stage://";

pub struct Stages {
    store: Arc<Store>,
    guard: Arc<Guard>,
    buckets: Buckets,
    sweeping: Mutex<()>,
}

enum Files {
    Local(LocalFiles),
    Remote(RemoteFiles),
}

pub struct Stage {
    files: Files,
    /// The stage, table or user that was named. A URL has none.
    holder: Option<Object>,
    /// The object whose folder this is, if the stage is internal.
    owner: Option<ObjectId>,
    /// What results show in front of a key.
    shown_root: String,
    file_format: Option<Options>,
    copy_options: Options,
}

/// The files of a stage whose keys start with `prefix`.
#[derive(Clone)]
pub struct Location {
    pub stage: Arc<Stage>,
    pub prefix: String,
}

impl Stages {
    pub fn new(engine: &Arc<Engine>) -> Result<Arc<Self>> {
        let store = Arc::clone(engine.store());
        let Settings { allow_dirs, config_file, init_file, tls_certificate, tls_key, .. } =
            &**engine.settings();
        let real = |path: &PathBuf| {
            real_path(path).map_err(|error| Error::io(format_args!("reach '{}'", path.display()), error))
        };
        let allowed = allow_dirs.iter().map(real).collect::<Result<_>>()?;
        let own_files = [config_file, init_file, tls_certificate, tls_key].into_iter().flatten();
        // One that has no path, such as a pipe, is in no folder.
        let own_files = own_files.filter_map(|file| real(file).ok()).collect();
        let guard = Arc::new(Guard::new(allowed, [store.dir(), store.shared_dir()]).keeping_out(own_files));
        let uploads = store.stage_files().uploads_dir().to_owned();
        remove_folder(&uploads)?;
        fs::create_dir(&uploads).map_err(|error| Error::io("create the folder for uploads", error))?;
        Ok(Arc::new(Self { store, guard, buckets: Buckets::new(uploads), sweeping: Mutex::new(()) }))
    }

    /// Runs the statement if it is about stages or their files.
    pub async fn execute(
        self: &Arc<Self>,
        context: &StatementContext,
        statement: &Statement,
    ) -> Option<Result<Outcome>> {
        let stages = Arc::clone(self);
        Some(match statement.clone() {
            Statement::Create(create) if matches!(create.definition, Definition::Stage) => {
                context.blocking(move |context| stages.create(context, &create, |_, _| Ok(()))).await
            }
            Statement::Alter { kind: ObjectType::Stage, name, if_exists, action } => {
                context.blocking(move |context| stages.alter(context, &name, if_exists, action)).await
            }
            Statement::Drop(drop) if drop.kind == ObjectType::Stage => {
                context.blocking(move |context| stages.drop_stage(context, &drop)).await
            }
            Statement::Show(show) if show.subject == ShowSubject::Objects(ObjectType::Stage) => {
                context.blocking(move |context| ddl::show(context, &show)).await
            }
            Statement::Describe { kind: ObjectType::Stage, name } => {
                context.blocking(move |context| ddl::describe(context, &name)).await
            }
            Statement::List { location, options } => {
                context.blocking(move |context| stages.list(context, &location, options)).await
            }
            Statement::Remove { location, options } => {
                context.blocking(move |context| stages.remove(context, &location, options)).await
            }
            Statement::Put(put) => context.blocking(move |context| stages.put(context, put)).await,
            Statement::Get(get) => context.blocking(move |context| stages.get(context, get)).await,
            _ => return None,
        })
    }

    /// `need` is READ or WRITE. A URL in place of a stage is reached anonymously.
    pub fn resolve(
        &self,
        context: &StatementContext,
        need: Privilege,
        location: &StageLocation,
    ) -> Result<Location> {
        self.resolve_with(context, need, location, &mut Options::default())
    }

    /// For a URL in place of a stage, it takes from `options` those that say how to reach it.
    pub fn resolve_with(
        &self,
        context: &StatementContext,
        need: Privilege,
        StageLocation { stage, path }: &StageLocation,
        options: &mut Options,
    ) -> Result<Location> {
        let reader = self.store.begin_read()?;
        let holder = match stage {
            StageRef::User if context.has_owners_rights() => {
                return Err(Error::invalid("What runs with its owner's rights has no user stage."));
            }
            StageRef::User => {
                context.resolve_in(&reader, ObjectKind::User, &ObjectName::bare(&context.state().user))?
            }
            StageRef::Table(name) => context.resolve_in(&reader, ObjectKind::Table, name)?,
            StageRef::Named(name) => context.resolve_in(&reader, ObjectKind::Stage, name)?,
            StageRef::Url(url) => {
                if need == Privilege::Write {
                    rights::refuse_if_set(&reader, "PREVENT_UNLOAD_TO_INLINE_URL", "Writing to a URL")?;
                }
                let external = External { url: url.clone(), access: take_access(options)? };
                return self.locate_chosen(context, &reader, &external, path);
            }
        };
        self.open(context, &reader, need, holder, path)
    }

    /// The files below `path` in a named stage, or in the stage of a table or user.
    pub(crate) fn open(
        &self,
        context: &StatementContext,
        reader: &Reader,
        need: Privilege,
        holder: Object,
        path: &str,
    ) -> Result<Location> {
        let (external, file_format, copy_options) = match holder.kind {
            ObjectKind::Stage => {
                let StageSpec { external, file_format, copy_options, .. } = holder.definition()?;
                (external, file_format, copy_options)
            }
            ObjectKind::Table => {
                let TableProperties { stage_file_format, stage_copy_options, .. } = holder.definition()?;
                (None, stage_file_format, stage_copy_options)
            }
            _ => (None, None, Options::default()),
        };
        rights::require_on(context, reader, need, &holder, external.is_none())?;
        let (stage, prefix) = match external {
            Some(external) => self.locate(context, reader, Some(&holder), &external, path)?,
            None => {
                let is_named = holder.kind == ObjectKind::Stage;
                let shown_root = if is_named { holder.name.to_lowercase() + "/" } else { String::new() };
                let stage = Stage::new(Files::Local(self.files_of(holder.id)), shown_root);
                (Stage { owner: Some(holder.id), ..stage }, path.to_owned())
            }
        };
        Ok(Location {
            stage: Arc::new(Stage { holder: Some(holder), file_format, copy_options, ..stage }),
            prefix,
        })
    }

    /// Fails unless the file is one that a `file://` stage could reach.
    pub(crate) fn check_reachable(&self, file: &Path) -> Result<()> {
        self.guard.check(&real_path(file).unwrap_or_default(), file)
    }

    /// The files of the internal stage of a stage, table or user.
    pub fn internal_files(&self, owner: ObjectId) -> Result<LocalFiles> {
        match self.store.read(|reader| reader.object(owner))? {
            Some(_) => Ok(self.files_of(owner)),
            None => Err(Error::not_found("Stage", owner)),
        }
    }

    pub fn begin_upload(&self, owner: ObjectId, key: &str) -> Result<Upload> {
        self.store.files().disk_space()?.check()?;
        self.internal_files(owner)?.begin_upload(key)
    }

    /// Cancels every request to a bucket, now and from now on, so that one that hangs holds up no shutdown.
    pub(crate) fn close(&self) {
        self.buckets.close();
    }

    /// Frees the files of internal stages whose owners are gone. What fails is left for the next sweep.
    pub(crate) fn sweep(&self) {
        let _alone = self.sweeping.lock();
        let remove = |folder: &PathBuf| {
            let _changing = self.store.stage_files().changing_names();
            remove_folder(folder)
        };
        let swept = self.abandoned_folders().and_then(|folders| folders.iter().try_for_each(remove));
        if let Err(error) = swept {
            tracing::warn!(%error, "could not free the files of a dropped stage");
        }
    }

    fn abandoned_folders(&self) -> Result<Vec<PathBuf>> {
        let failed = |error| Error::io("list the internal stages", error);
        // Listed before the catalog is read: a folder is made only after its owner, so none looks abandoned
        // for being new.
        let entries: Vec<_> =
            fs::read_dir(self.store.stage_dir()).and_then(Iterator::collect).map_err(failed)?;
        self.store.read(|reader| {
            let mut abandoned = Vec::new();
            for entry in entries {
                if let Some(owner) = entry.file_name().to_str().and_then(|name| name.parse().ok())
                    && !is_kept(reader, ObjectId(owner))?
                {
                    abandoned.push(entry.path());
                }
            }
            Ok(abandoned)
        })
    }

    fn files_of(&self, owner: ObjectId) -> LocalFiles {
        let root = self.store.stage_dir().join(owner.to_string());
        LocalFiles::internal(root, &self.store, format!("{INTERNAL_SCHEME}{owner}/"))
    }
}

impl Stage {
    fn new(files: Files, shown_root: String) -> Self {
        Self {
            files,
            holder: None,
            owner: None,
            shown_root,
            file_format: None,
            copy_options: Options::default(),
        }
    }

    pub fn files(&self) -> &dyn FileStore {
        match &self.files {
            Files::Local(files) => files,
            Files::Remote(files) => files,
        }
    }

    fn remote(&self) -> Option<&RemoteFiles> {
        match &self.files {
            Files::Local(_) => None,
            Files::Remote(files) => Some(files),
        }
    }

    /// Whether the stage is in a bucket or container.
    pub fn is_remote(&self) -> bool {
        self.remote().is_some()
    }

    /// Where a remote stage is. An object's name is this URL's path and then its key.
    pub fn bucket(&self) -> Option<&CloudUrl> {
        self.remote().map(RemoteFiles::root)
    }

    /// Does not block. `None` for a stage whose files open at once.
    pub(crate) fn begin_open(&self, key: &str) -> Option<Opening> {
        self.remote().map(|files| files.begin_open(key))
    }

    /// A client for the stage's bucket and its region, if it is in S3. It does not try requests again.
    pub fn s3_client(&self) -> Result<Option<aws_sdk_s3::Client>> {
        self.remote().map_or(Ok(None), RemoteFiles::s3_client)
    }

    pub(crate) fn holder(&self) -> Option<&Object> {
        self.holder.as_ref()
    }

    pub fn is_internal(&self) -> bool {
        self.owner.is_some()
    }

    /// The URL that every key extends, the same for every stage on one folder. It ends in `/`.
    pub fn root_url(&self) -> String {
        match &self.files {
            Files::Local(files) => files.root_url(),
            Files::Remote(files) => files.root().to_string(),
        }
    }

    /// The file's name in the results of COPY, LIST and REMOVE.
    pub fn display_name(&self, key: &str) -> String {
        format!("{}{key}", self.shown_root)
    }

    /// METADATA$FILENAME, and what PATTERN must match. A stage's folder counts as its bucket.
    pub fn full_path(&self, key: &str) -> String {
        format!("{}{key}", self.bucket().map_or("", |root| &root.path))
    }

    pub fn file_format(&self) -> Option<&Options> {
        self.file_format.as_ref()
    }

    pub fn copy_options(&self) -> &Options {
        &self.copy_options
    }
}

impl Location {
    /// The file's path relative to this location.
    pub fn path_of<'a>(&self, key: &'a str) -> &'a str {
        path_below(&self.prefix, key)
    }

    /// What [`path_of`](Self::path_of) is relative to, as results show it.
    pub fn url_of_folder(&self, key: &str) -> String {
        self.stage.display_name(&key[..key.len() - self.path_of(key).len()])
    }

    pub(crate) fn watch_folder(&self) -> Result<WatchFolder> {
        let Files::Local(files) = &self.stage.files else {
            return Err(Error::invalid("A bucket cannot be watched like a folder."));
        };
        if self.stage.is_internal() && !files.root().exists() {
            durable::create_dir_all(files.root())
                .map_err(|error| Error::io("create a stage's folder", error))?;
        }
        files.watch_folder(&self.prefix)
    }
}

/// The part of a key below the folder that a prefix names. The prefix `in` names `in/`, but not `inbox/`.
pub(crate) fn path_below<'a>(prefix: &str, key: &'a str) -> &'a str {
    let below_folder = key.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('/'));
    below_folder.or_else(|| key.strip_prefix(folder_of(prefix))).unwrap_or(key)
}

/// The key of a path that is relative to the folder that a prefix names.
pub(crate) fn key_below(prefix: &str, path: &str) -> String {
    let separator = if prefix.is_empty() || prefix.ends_with('/') { "" } else { "/" };
    format!("{prefix}{separator}{}", path.trim_start_matches('/'))
}

/// Whether every store and tool takes the key for the same path.
fn is_plain_key(key: &str) -> bool {
    key.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains('\0'))
}

fn bad_key(key: &str) -> Error {
    let key = excerpt(key.as_bytes());
    Error::invalid(format!("Cannot store '{key}': no part of a staged path may be empty, '.' or '..'."))
}

/// Whether the object is live, or can be brought back.
fn is_kept(reader: &Reader, id: ObjectId) -> Result<bool> {
    reader
        .object_ever(id)?
        .map_or(Ok(false), |owner| reader.is_restorable(&owner, Reach::FailSafe, Timestamp::now()))
}

fn remove_folder(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(Error::io(format_args!("remove '{}'", folder.display()), error))
        }
        _ => Ok(()),
    }
}
