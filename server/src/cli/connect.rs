//! How commands reach a server. They always speak the session protocol: where none runs on the data folder,
//! `sql` and `load` start a private one for as long as they need it.

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use moulin_config::{Flags, Settings};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;

use super::client::{Client, Login, Trouble};
use super::exit::Exit;
use super::sign_in::SignIn;
use crate::owner_file::OwnerAccess;
use crate::server::Server;

/// Where `load` puts a table whose name has no database, and where `sql` starts if it exists.
pub const DEFAULT_DATABASE: &str = "MAIN";
/// How long work gets to end after Ctrl-C.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The data folder, whose owner needs no password [default: moulin-data]
    #[arg(long, value_name = "DIR", conflicts_with = "url")]
    data: Option<PathBuf>,
    /// The server's TOML file of settings, for its data folder, store and key
    #[arg(long, value_name = "FILE", conflicts_with = "url")]
    config: Option<PathBuf>,
    /// A server to sign in to: http://.. or https://..
    #[arg(long)]
    url: Option<String>,
    /// The role to use [default: the user's default role]
    #[arg(long)]
    role: Option<String>,
    #[command(flatten)]
    sign_in: SignIn,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It asks about a running server, and so never starts one.
    Observe,
    Batch,
    /// It runs for long, so other commands may use a server that it starts.
    Watch,
    /// It outlives Ctrl-C.
    Shell,
}

impl Connection {
    /// Runs `work` in a session.
    pub async fn run(
        self,
        purpose: Purpose,
        work: impl FnOnce(&Client) -> Result<Exit> + Send + 'static,
    ) -> Result<Exit> {
        let Self { data, config, url, role, sign_in } = self;
        if let Some(url) = url {
            return converse(move || sign_in.connect(&url, role), purpose, work).await;
        }
        let as_owner = |access: OwnerAccess| {
            move || Client::connect(&access.url, &Login { role, ..Login::owner(&access.token) })
        };
        let settings = Settings::load(config.as_deref(), Flags { data_dir: data, ..Flags::default() })?;
        let folder = settings.data_dir.display().to_string();
        match OwnerAccess::find(&settings.data_dir)
            .with_context(|| Trouble::Unreachable(format!("a server in {folder}")))?
        {
            Some(access) => return converse(as_owner(access), purpose, work).await,
            None if purpose == Purpose::Observe => bail!(Trouble::NoServer(folder)),
            None => check_folder(&settings.data_dir)?,
        }
        let listen = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let mut server = Server::start(Settings { listen, init_file: None, ..settings }).await?;
        if purpose == Purpose::Watch {
            server.publish()?;
        }
        let outcome = converse(as_owner(server.owner_access()), purpose, work).await;
        server.stop().await;
        outcome
    }
}

/// Before a command opens a folder by itself, which people do just when its server is down.
fn check_folder(dir: &Path) -> Result<()> {
    let Ok(entries) = dir.read_dir() else {
        if !dir.exists() && io::stderr().is_terminal() {
            eprintln!("Creating the data folder {}. For another, give --data or --url.", dir.display());
        }
        return Ok(());
    };
    let mut owners = entries.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.uid()));
    match owners.find(|owner| *owner != 0).filter(|_| rustix::process::geteuid().is_root()) {
        Some(owner) => bail!(
            "no server is running on {}, and root would leave files there that its server cannot read. \
             Run this as the folder's owner: sudo -u '#{owner}' moulin ..",
            dir.display()
        ),
        None => Ok(()),
    }
}

/// Ctrl-C cancels the running statement, and then ends anything but a shell. For a batch, so does SIGTERM.
async fn converse(
    connect: impl FnOnce() -> Result<Client> + Send + 'static,
    purpose: Purpose,
    work: impl FnOnce(&Client) -> Result<Exit> + Send + 'static,
) -> Result<Exit> {
    let client = Arc::new(spawn_blocking(connect).await??);
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations =
        (purpose == Purpose::Batch).then(|| signal(SignalKind::terminate())).transpose()?;
    let working = Arc::clone(&client);
    let mut work = spawn_blocking(move || {
        let outcome = work(&working);
        // A session that is left behind expires by itself.
        let _ = working.log_out();
        outcome
    });
    loop {
        tokio::select! {
            outcome = &mut work => return outcome?,
            _ = interrupts.recv() => {}
            Some(()) = async { terminations.as_mut()?.recv().await } => {}
        }
        let pending_for = client.interrupt();
        let cancelling = Arc::clone(&client);
        let cancelled = spawn_blocking(move || cancelling.cancel());
        if purpose == Purpose::Shell {
            // Only a server that does not answer keeps an interrupt waiting so long.
            if pending_for < PATIENCE {
                continue;
            }
            return Ok(Exit::Interrupted);
        }
        // Only the statement's own result tells whether the cancellation came in time.
        let ended = async { if cancelled.await.ok()? { work.await.ok() } else { None } };
        match tokio::time::timeout(PATIENCE, ended).await {
            Ok(Some(Ok(Exit::Success))) => return Ok(Exit::Success),
            Ok(Some(Err(error))) => super::report(&error),
            _ => {}
        }
        return Ok(Exit::Interrupted);
    }
}
