//! `moulin warehouse`: the scheduler and the executors of a remote warehouse's cluster.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use moulin_config::{Flags, Settings};
use moulin_query::{Executor, WorkerIdentity, serve_executor, serve_scheduler};
use moulin_storage::partition::PartitionFiles;
use tokio::net::TcpListener;

use super::logging::LogFormat;

pub const EXAMPLES: &str = "\
Examples:
  export MOULIN_WORKER_SECRET=..                    The same as the server's
  moulin warehouse scheduler
  moulin warehouse executor --data ./data
  moulin warehouse executor --scheduler 10.0.0.5:8643 --listen 10.0.0.6:8644 --store s3://bucket/tables";

#[derive(Subcommand)]
pub enum Process {
    /// Hand out a cluster's work. A warehouse names its address in CLUSTERS
    #[command(after_help = EXAMPLES)]
    Scheduler {
        /// The address to serve on; port 0 picks a free one
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8643")]
        listen: SocketAddr,
        #[command(flatten)]
        common: Common,
    },
    /// Do a cluster's work, reading the tables' files itself
    #[command(after_help = EXAMPLES)]
    Executor(ExecutorArguments),
}

#[derive(Args)]
pub struct Common {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How the log is written to standard error
    #[arg(long, value_enum, env = "MOULIN_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Args)]
pub struct ExecutorArguments {
    /// The cluster's scheduler
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8643")]
    scheduler: String,
    /// The address to serve results on; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// The name or address by which servers and other executors reach this one [default: that of --listen]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// The server's data folder, or the folder that its nodes share. It is only read
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The server's bucket or container, in the folder's place
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// The folder for shuffled rows, spills and the store's cache [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl Process {
    pub fn log_format(&self) -> LogFormat {
        let (Self::Scheduler { common, .. } | Self::Executor(ExecutorArguments { common, .. })) = self;
        common.log_format
    }
}

pub async fn run(process: Process) -> Result<()> {
    let stop = super::stop_signal()?;
    let serving = async {
        match process {
            Process::Scheduler { listen: address, common } => {
                let identity = identity(&Settings::load(common.config.as_deref(), Flags::default())?)?;
                Ok(serve_scheduler(listen("scheduler", address).await?, &identity).await?)
            }
            Process::Executor(arguments) => execute(arguments).await,
        }
    };
    tokio::select! {
        () = stop => Ok(()),
        ended = serving => ended,
    }
}

fn identity(settings: &Settings) -> Result<WorkerIdentity> {
    let secret =
        settings.worker_secret.as_ref().context("Set MOULIN_WORKER_SECRET to the server's worker_secret.")?;
    Ok(WorkerIdentity::of(secret.expose())?)
}

async fn listen(role: &str, address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    writeln!(io::stdout(), "The {role} is listening on {}", listener.local_addr()?)?;
    Ok(listener)
}

async fn execute(arguments: ExecutorArguments) -> Result<()> {
    let flags = Flags { data_dir: arguments.data, store: arguments.store, ..Flags::default() };
    let settings = Settings::load(arguments.common.config.as_deref(), flags)?;
    let host = match (arguments.advertise, arguments.listen) {
        (Some(host), _) => host,
        (None, any) if any.ip().is_unspecified() => bail!("Listening on {any} needs --advertise."),
        (None, SocketAddr::V4(address)) => address.ip().to_string(),
        (None, SocketAddr::V6(address)) => format!("[{}]", address.ip()),
    };
    let (identity, threads) = (identity(&settings)?, settings.threads);
    let memory_bytes = usize::try_from(settings.query_memory.as_u64()).unwrap_or(usize::MAX);
    let parent = arguments.scratch.unwrap_or_else(std::env::temp_dir);
    let scratch = Scratch::claim(&parent).with_context(|| format!("cannot use {}", parent.display()))?;
    let cache_dir = scratch.dir.path().join("cache");
    let files = tokio::task::spawn_blocking(move || table_files(&settings, cache_dir)).await??;
    let listener = listen("executor", arguments.listen).await?;
    let shuffle_dir = scratch.dir.path().to_owned();
    let executor =
        Executor { listener, host, scheduler: arguments.scheduler, identity, threads, shuffle_dir };
    Ok(serve_executor(executor, files, memory_bytes, scratch.dir.path()).await?)
}

fn table_files(settings: &Settings, cache_dir: PathBuf) -> moulin_types::Result<PartitionFiles> {
    match moulin_ingest::cloud::table_store(settings)? {
        Some(bucket) => PartitionFiles::in_bucket(bucket, cache_dir),
        None => PartitionFiles::of_server(settings.shared_dir.as_ref().unwrap_or(&settings.data_dir)),
    }
}

/// An owner-only folder, locked while its executor lives.
struct Scratch {
    dir: tempfile::TempDir,
    _lock: std::fs::File,
}

impl Scratch {
    const PREFIX: &str = "moulin-executor-";

    /// Also deletes those of executors that were killed, which hold rows of tables.
    fn claim(parent: &Path) -> io::Result<Self> {
        use std::fs::{File, Permissions};
        use std::os::unix::fs::PermissionsExt;

        std::fs::create_dir_all(parent)?;
        for entry in std::fs::read_dir(parent)?.flatten() {
            let is_scratch = entry.file_name().to_string_lossy().starts_with(Self::PREFIX);
            // One that is starting has locked its folder before it has this file.
            let is_left = is_scratch && entry.path().join("claimed").exists();
            if is_left && File::open(entry.path()).is_ok_and(|dir| dir.try_lock().is_ok()) {
                _ = std::fs::remove_dir_all(entry.path());
            }
        }
        let mut builder = tempfile::Builder::new();
        let dir =
            builder.prefix(Self::PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        let lock = File::open(dir.path())?;
        lock.lock()?;
        File::create(dir.path().join("claimed"))?;
        Ok(Self { dir, _lock: lock })
    }
}
