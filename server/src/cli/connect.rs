//! How `sql` and `load` reach a server. They always speak the session protocol: where none runs on the data
//! folder, they start a private one for as long as they need it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use moulin_config::{Flags, Settings};
use moulin_engine::ADMIN_USER;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;

use super::client::{Client, Credentials};
use crate::owner_file::OwnerAccess;
use crate::server::Server;

/// Where `load` puts a table whose name has no database, and where `sql` starts if it exists.
pub const DEFAULT_DATABASE: &str = "MAIN";
/// A flag would show the password to every user of the machine.
const PASSWORD_VARIABLE: &str = "MOULIN_PASSWORD";
/// What shells report for a program that SIGINT ended.
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct Connection {
    /// The data folder, whether or not a server runs on it [default: moulin-data]
    #[arg(long, value_name = "DIR", conflicts_with = "url")]
    data: Option<PathBuf>,
    /// A server to log in to, with the password in MOULIN_PASSWORD
    #[arg(long)]
    url: Option<String>,
    /// The user to log in as, with --url [default: ADMIN]
    #[arg(long, requires = "url", conflicts_with = "data")]
    user: Option<String>,
}

impl Connection {
    /// Runs `work` in a session. With `shares`, other commands may use a server that this one starts.
    pub async fn run(
        self,
        shares: bool,
        work: impl FnOnce(&Client) -> Result<ExitCode> + Send + 'static,
    ) -> Result<ExitCode> {
        if let Some(url) = self.url {
            let password = std::env::var(PASSWORD_VARIABLE).ok();
            let password =
                password.with_context(|| format!("--url needs the password in {PASSWORD_VARIABLE}"))?;
            let user = self.user.unwrap_or_else(|| ADMIN_USER.to_owned());
            return converse(url, Credentials::Password { user, password }, work).await;
        }
        let settings = Settings::load(None, Flags { data_dir: self.data, ..Flags::default() })?;
        let running = OwnerAccess::find(&settings.data_dir);
        if let Some(access) =
            running.with_context(|| format!("cannot look for a server in {}", settings.data_dir.display()))?
        {
            return converse(access.url, Credentials::Owner(access.token), work).await;
        }
        let listen = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let mut server = Server::start(Settings { listen, init_file: None, ..settings }).await?;
        if shares {
            server.publish()?;
        }
        let access = server.owner_access();
        let outcome = converse(access.url, Credentials::Owner(access.token), work).await;
        server.stop().await;
        outcome
    }
}

/// Ctrl-C cancels the running statement. When none is running, it ends the program.
async fn converse(
    url: String,
    credentials: Credentials,
    work: impl FnOnce(&Client) -> Result<ExitCode> + Send + 'static,
) -> Result<ExitCode> {
    let client = Arc::new(spawn_blocking(move || Client::connect(&url, &credentials)).await??);
    let mut interrupts = signal(SignalKind::interrupt())?;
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
            _ = interrupts.recv() => {
                let client = Arc::clone(&client);
                if !spawn_blocking(move || client.cancel()).await?? {
                    return Ok(ExitCode::from(INTERRUPTED));
                }
            }
        }
    }
}
