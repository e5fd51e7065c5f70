//! Which local paths a stage may reach.
//!
//! A path is judged by where it really leads, each time it is used, and then opened one folder at a time
//! without following links, so a link swapped in after the check leads nowhere.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use moulin_storage::durable;
use moulin_types::{Error, ErrorCode, Result};
use rustix::fs::{Mode, OFlags};

pub(super) struct Guard {
    allowed: Vec<PathBuf>,
    /// The data folder, and the one that a cluster shares.
    data_dirs: [PathBuf; 2],
    own_files: Vec<PathBuf>,
}

impl Guard {
    /// All paths must be real: absolute, and free of links and `..`.
    pub(super) fn new(allowed: Vec<PathBuf>, data_dirs: [&Path; 2]) -> Self {
        Self { allowed, data_dirs: data_dirs.map(Path::to_owned), own_files: Vec::new() }
    }

    /// The server's settings and keys stay out of reach even in an allowed folder.
    pub(super) fn keeping_out(self, own_files: Vec<PathBuf>) -> Self {
        Self { own_files, ..self }
    }

    pub(super) fn permits(&self, real: &Path) -> bool {
        self.allowed_folder(real).is_some()
            && self.own_files.iter().all(|file| file.as_os_str() != real.as_os_str())
    }

    /// `shown` is how the user named the path. The error does not say where that leads.
    pub(super) fn check(&self, real: &Path, shown: &Path) -> Result<()> {
        if self.permits(real) {
            return Ok(());
        }
        let message = format!(
            "Access to '{}' is not allowed: SQL reaches only the folders given with \
             --allow-dir, and never the server's own data or settings.",
            shown.display()
        );
        Err(Error::new(ErrorCode::AccessDenied, message))
    }

    /// Opens a permitted path in one call if no part of it is a link, which proves the path real. `None`
    /// says nothing about the path.
    #[cfg(target_os = "linux")]
    pub(super) fn open_if_real(&self, path: &Path, flags: OFlags) -> Option<OwnedFd> {
        use rustix::fs::{CWD, ResolveFlags, openat2};
        let open = || openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok();
        self.permits(path).then(open).flatten()
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn open_if_real(&self, _: &Path, _: OFlags) -> Option<OwnedFd> {
        None
    }

    pub(super) fn open_folder(&self, real: &Path) -> io::Result<OwnedFd> {
        self.walk(real, |_, _| Ok(()))
    }

    /// Also creates what is missing of the folder, durably.
    pub(super) fn make_folder(&self, real: &Path) -> io::Result<OwnedFd> {
        self.walk(real, |parent, name| match rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(rustix::io::Errno::EXIST) => durable::sync_file(&parent.try_clone()?.into()),
            Err(error) => Err(error.into()),
        })
    }

    fn walk(&self, real: &Path, prepare: impl Fn(&OwnedFd, &OsStr) -> io::Result<()>) -> io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let top = self.allowed_folder(real).ok_or(ErrorKind::PermissionDenied)?;
        let mut folder = rustix::fs::open(top, flags, Mode::empty())?;
        for name in real.iter().skip(top.iter().count()) {
            prepare(&folder, name)?;
            folder = rustix::fs::openat(&folder, name, flags, Mode::empty())?;
        }
        Ok(folder)
    }

    /// Allowing the data folder, or one around it, opens none of it. Allowing one inside it opens that one.
    fn allowed_folder(&self, real: &Path) -> Option<&Path> {
        let guards =
            |folder| self.data_dirs.iter().any(|data| is_within(real, data) && is_within(data, folder));
        self.allowed.iter().map(PathBuf::as_path).find(|folder| is_within(real, folder) && !guards(folder))
    }
}

/// `Path::starts_with` for real paths, on whose bytes it is many times quicker.
fn is_within(real: &Path, folder: &Path) -> bool {
    let folder = folder.as_os_str().as_encoded_bytes();
    let folder = folder.strip_suffix(b"/").unwrap_or(folder);
    let rest = real.as_os_str().as_encoded_bytes().strip_prefix(folder);
    rest.is_some_and(|rest| rest.first().is_none_or(|next| *next == b'/'))
}

/// Where a path leads, or would lead once its missing last parts are created.
pub(super) fn real_path(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let mut missing = Vec::new();
    let mut existing = path.as_path();
    loop {
        match (existing.canonicalize(), existing.parent(), existing.file_name()) {
            (Ok(real), ..) => return Ok(missing.iter().rev().fold(real, |real, name| real.join(name))),
            (Err(error), Some(parent), Some(name)) if is_absent(&error) => {
                missing.push(name);
                existing = parent;
            }
            (Err(error), ..) => return Err(error),
        }
    }
}

/// Whether the error says that the path names nothing.
pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename)
        || rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::LOOP)
}
