//! `moulin sql`. It always speaks the session protocol: where no server runs on the data folder, it
//! starts a private one for as long as it needs it.

use std::io::{self, BufWriter, IsTerminal};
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
use super::output::{self, Format};
use super::report;
use crate::owner_file::OwnerAccess;
use crate::server::Server;

/// A flag would show the password to every user of the machine.
const PASSWORD_VARIABLE: &str = "MOULIN_PASSWORD";
/// What shells report for a program that SIGINT ended.
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct Arguments {
    /// The data folder, whether or not a server runs on it [default: moulin-data]
    #[arg(long, value_name = "DIR", conflicts_with = "url")]
    data: Option<PathBuf>,
    /// A server to log in to, with the password in MOULIN_PASSWORD
    #[arg(long)]
    url: Option<String>,
    /// The user to log in as, with --url [default: ADMIN]
    #[arg(long, requires = "url", conflicts_with = "data")]
    user: Option<String>,
    /// The database to start in
    #[arg(long)]
    database: Option<String>,
    /// The schema to start in
    #[arg(long, requires = "database")]
    schema: Option<String>,
    /// The statements to run
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    query: Option<String>,
    /// A file of statements to run
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// How results are printed
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let script = match (&arguments.query, &arguments.file) {
        (Some(sql), _) => Some(sql.clone()),
        (_, Some(path)) => {
            Some(std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?)
        }
        _ if io::stdin().is_terminal() => None,
        _ => Some(io::read_to_string(io::stdin()).context("cannot read standard input")?),
    };
    if let Some(url) = arguments.url.clone() {
        let password = std::env::var(PASSWORD_VARIABLE).ok();
        let password =
            password.with_context(|| format!("--url needs the password in {PASSWORD_VARIABLE}"))?;
        let user = arguments.user.clone().unwrap_or_else(|| ADMIN_USER.to_owned());
        return converse(url, Credentials::Password { user, password }, arguments, script).await;
    }
    let settings = Settings::load(None, Flags { data_dir: arguments.data.clone(), ..Flags::default() })?;
    let running = OwnerAccess::find(&settings.data_dir);
    if let Some(access) =
        running.with_context(|| format!("cannot look for a server in {}", settings.data_dir.display()))?
    {
        return converse(access.url, Credentials::Owner(access.token), arguments, script).await;
    }
    let listen = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let server = Server::start(Settings { listen, init_file: None, ..settings }).await?;
    let access = server.owner_access();
    let outcome = converse(access.url, Credentials::Owner(access.token), arguments, script).await;
    server.stop().await;
    outcome
}

/// Ctrl-C cancels the running statement. When none is running, it ends the program.
async fn converse(
    url: String,
    credentials: Credentials,
    arguments: Arguments,
    script: Option<String>,
) -> Result<ExitCode> {
    let Arguments { database, schema, output, .. } = arguments;
    let client = Arc::new(spawn_blocking(move || log_in(&url, &credentials, database, schema)).await??);
    let mut interrupts = signal(SignalKind::interrupt())?;
    let working = Arc::clone(&client);
    let mut work = spawn_blocking(move || {
        let outcome = match script {
            Some(script) => run_script(&working, &script, output),
            None => prompt(&working, output),
        };
        // A session that is left behind expires by itself.
        let _ = working.log_out();
        outcome
    });
    loop {
        tokio::select! {
            outcome = &mut work => return outcome?.map(|()| ExitCode::SUCCESS),
            _ = interrupts.recv() => {
                let client = Arc::clone(&client);
                if !spawn_blocking(move || client.cancel()).await?? {
                    return Ok(ExitCode::from(INTERRUPTED));
                }
            }
        }
    }
}

/// A login would pass over a database or schema that does not exist; USE says so.
fn log_in(
    url: &str,
    credentials: &Credentials,
    database: Option<String>,
    schema: Option<String>,
) -> Result<Client> {
    let client = Client::connect(url, credentials)?;
    for (kind, name) in [("DATABASE", database), ("SCHEMA", schema)] {
        if let Some(name) = name {
            let used = client.execute(&format!("USE {kind} IDENTIFIER({})", string_literal(&name)));
            used.map(drop).with_context(|| format!("cannot use {name}"))?;
        }
    }
    Ok(client)
}

pub fn string_literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Stops at the first statement that fails.
fn run_script(client: &Client, script: &str, format: Format) -> Result<()> {
    let statements = moulin_sql::split(script).statements;
    for statement in &statements {
        let answer = client.execute(statement);
        let answer = match statements.len() {
            1 => answer,
            _ => answer.with_context(|| {
                let offset = statement.as_ptr().addr() - script.as_ptr().addr();
                format!("the statement at line {}", 1 + script[..offset].matches('\n').count())
            }),
        };
        output::print(&mut BufWriter::new(io::stdout().lock()), answer?, format)?;
    }
    Ok(())
}

fn prompt(client: &Client, format: Format) -> Result<()> {
    eprintln!("End each statement with a semicolon. Ctrl-D leaves.");
    let mut typed = String::new();
    loop {
        eprint!("{}", if typed.is_empty() { "moulin> " } else { "   ...> " });
        if io::stdin().read_line(&mut typed)? == 0
            || matches!(typed.trim().trim_end_matches(';'), "exit" | "quit")
        {
            eprintln!();
            return Ok(());
        }
        if moulin_sql::split(&typed).complete {
            if let Err(error) = run_script(client, &typed, format) {
                report(&error);
            }
            typed.clear();
        }
    }
}
