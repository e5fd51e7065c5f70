//! Stages: the places that files are loaded from.
//!
//! An internal stage is a folder of the server's. A `file://` stage is somebody else's folder, and every use of it
//! passes the [`Guard`]. Any other URL leads to a bucket or container. Everything here blocks.

mod ddl;
mod external;
mod files;
mod guard;
mod internal;
mod lease;
mod local;
mod location;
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
use std::path::{Path, PathBuf};
use std::sync::Arc;

use moulin_config::Settings;
use moulin_engine::{Engine, Outcome, Privilege, StatementContext, TableProperties};
use moulin_sql::{Definition, ObjectType, ShowSubject, StageLocation, StageRef, Statement};
use moulin_storage::{Object, ObjectKind, Reader, Store};
use moulin_types::{Error, ObjectName, Options, Result};
use parking_lot::Mutex;

pub(crate) use ddl::{DIRECTORY, directory_options, is_cloned, privileges_on};
pub use files::{FileStore, FileVersion, NewFile, OpenFile, Opening, StagedFile, Writer};
pub(crate) use internal::INTERNAL_SCHEME;
pub use local::{LocalFiles, WatchFolder};
pub use location::{Location, Stage};
pub(crate) use location::{key_below, path_below};
pub use pattern::Pattern;
pub(crate) use rights::require_create_integration;
pub(crate) use transfer::{matching_files, md5_of};
pub use upload::Upload;

use ddl::StageSpec;
use external::{External, take_access};
use guard::{Guard, real_path};
use internal::remove_folder;
use location::{Files, bad_key, is_plain_key};
use remote::Buckets;

pub struct Stages {
    store: Arc<Store>,
    guard: Arc<Guard>,
    buckets: Buckets,
    sweeping: Mutex<()>,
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

    /// Cancels every request to a bucket, now and from now on, so that one that hangs holds up no shutdown.
    pub(crate) fn close(&self) {
        self.buckets.close();
    }
}
