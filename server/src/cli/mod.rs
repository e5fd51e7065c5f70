//! The command line. Results go to standard output; logs, prompts and errors to standard error.

mod client;
mod connect;
mod connect_bucket;
mod demo;
mod exit;
mod folder;
mod load;
mod log_secrets;
mod logging;
mod output;
mod place;
mod shell;
mod sign_in;
mod sql;
mod status;
mod transfer;
mod warehouse;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, CommandFactory, Parser};
use moulin_config::{Flags, Network, Secret, Settings};
use tokio::signal::unix::{SignalKind, signal};

use crate::server::Server;
use exit::Exit;
use logging::LogFormat;

const EXAMPLES: &str = "\
Examples:
  moulin demo                                       See it work
  moulin load orders.csv --table orders             Load a file
  moulin sql                                        Query it
  moulin status                                     See which pipeline is behind, and why";

const SERVE_EXAMPLES: &str = "\
Examples:
  moulin serve --data ./data --allow-dir /srv/inbox
  moulin serve --config /etc/moulin/moulin.toml --log-format json";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  moulin completions bash > ~/.local/share/bash-completion/completions/moulin
  moulin completions zsh > ~/.zfunc/_moulin
  moulin completions fish > ~/.config/fish/completions/moulin.fish";

#[derive(Parser)]
#[command(name = "moulin", version, about, after_help = format!("{EXAMPLES}\n\n{}", exit::HELP))]
enum Command {
    /// Start a server and a sample pipeline, and watch rows arrive
    #[command(after_help = demo::EXAMPLES)]
    Demo(demo::Arguments),
    /// Run the server
    #[command(after_help = SERVE_EXAMPLES)]
    Serve(ServeArguments),
    /// Run SQL, from a flag, a file, standard input or a shell
    #[command(after_help = sql::EXAMPLES)]
    Sql(sql::Arguments),
    /// Load files into a table, working out their format and columns
    #[command(after_help = load::EXAMPLES)]
    Load(load::Arguments),
    /// Show pipes, tasks and streams, worst first, with the cause and the next step
    #[command(after_help = status::EXAMPLES)]
    Status(status::Arguments),
    /// Run a process of a remote warehouse
    #[command(subcommand, flatten_help = true, after_help = warehouse::EXAMPLES)]
    Warehouse(warehouse::Process),
    /// Verify the catalog against the files and their checksums
    #[command(after_help = folder::CHECK_EXAMPLES)]
    Check(folder::CheckArguments),
    /// Copy a data folder as it is at one moment, while its server goes on
    #[command(after_help = folder::BACKUP_EXAMPLES)]
    Backup(folder::BackupArguments),
    /// Make a new data folder from a backup
    #[command(after_help = folder::RESTORE_EXAMPLES)]
    Restore(folder::RestoreArguments),
    /// Move a data folder's catalog to PostgreSQL, so that several nodes can share it
    #[command(after_help = folder::MOVE_EXAMPLES)]
    MoveCatalog(folder::Folder),
    /// Decrypt the catalog that an upgrade saved, to go back to the older version
    #[command(after_help = folder::UNSEAL_EXAMPLES)]
    Unseal(folder::UnsealArguments),
    /// Have an S3 bucket announce its files to an SQS queue, keeping its other notifications
    #[command(after_help = connect_bucket::EXAMPLES)]
    ConnectBucket(connect_bucket::Arguments),
    /// Print the reference of built-in SQL functions, as Markdown
    #[command(after_help = "Examples:\n  moulin functions | grep -i json")]
    Functions,
    /// Print the script that completes these commands in a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct ServeArguments {
    /// The folder for the catalog, tables and internal stages [default: moulin-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The address to serve on; port 0 picks a free one [default: 127.0.0.1:8642]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<SocketAddr>,
    /// A PEM file with the certificate chain to serve HTTPS with; a renewal needs no restart
    #[arg(long, value_name = "FILE")]
    tls_certificate: Option<PathBuf>,
    /// A PEM file with the certificate's private key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// State that clients come only through a proxy that ends TLS
    #[arg(long)]
    behind_tls_proxy: bool,
    /// A proxy whose X-Forwarded-For header is believed; repeat for more
    #[arg(long, value_name = "ADDRESS[/BITS]")]
    trusted_proxy: Vec<Network>,
    /// A folder that file:// stages may reach; repeat for more
    #[arg(long, value_name = "DIR")]
    allow_dir: Vec<PathBuf>,
    /// SQL to run as ADMIN at every start, before the first request
    #[arg(long, value_name = "FILE.sql")]
    init: Option<PathBuf>,
    #[command(flatten)]
    cluster: folder::Cluster,
    /// Keep table data in a bucket or container: s3://.., azure://.. or gcs://..
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How the log is written to standard error
    #[arg(long, value_enum, env = "MOULIN_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

pub fn main() -> ExitCode {
    let command = Command::parse();
    let (level, log_format) = match &command {
        Command::Serve(arguments) => ("info", arguments.log_format),
        Command::Warehouse(process) => ("info", process.log_format()),
        _ => ("warn", LogFormat::Text),
    };
    logging::start(level, log_format);
    let exit = run(command).unwrap_or_else(|error| {
        match log_format {
            // The reader has what it wanted, as with `| head`. The rest was not done, though.
            _ if error.downcast_ref::<output::ReaderGone>().is_some() => {}
            LogFormat::Text => report(&error),
            LogFormat::Json => tracing::error!("{error:#}"),
        }
        Exit::of(&error)
    });
    exit.into()
}

fn report(error: &anyhow::Error) {
    let _ = writeln!(io::stderr(), "error: {}", output::printable(&format!("{error:#}")));
}

fn run(command: Command) -> Result<Exit> {
    // Libraries bring in two providers, and rustls will not choose between them.
    rustls::crypto::aws_lc_rs::default_provider().install_default().expect("none is installed yet");

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(moulin_sql::STACK_BYTES)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Backup(arguments) => folder::backup(arguments).await,
            Command::Check(arguments) => folder::check(arguments).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Command::command(), "moulin", &mut script);
                print(&script)
            }
            Command::ConnectBucket(arguments) => connect_bucket::run(arguments).await.map(|()| Exit::Success),
            Command::Demo(arguments) => demo::run(arguments).await.map(|()| Exit::Success),
            Command::Functions => print(moulin_engine::function_reference().as_bytes()),
            Command::Load(arguments) => load::run(arguments).await,
            Command::MoveCatalog(folder) => folder::move_catalog(folder).await,
            Command::Restore(arguments) => folder::restore(arguments).await,
            Command::Serve(arguments) => serve(arguments).await.map(|()| Exit::Success),
            Command::Sql(arguments) => sql::run(arguments).await,
            Command::Status(arguments) => status::run(arguments).await,
            Command::Unseal(arguments) => folder::unseal(arguments),
            Command::Warehouse(process) => warehouse::run(process).await.map(|()| Exit::Success),
        }
    });
    // A thread may still be waiting on standard input. Nothing that matters is left unsynced.
    runtime.shutdown_background();
    outcome
}

fn print(text: &[u8]) -> Result<Exit> {
    output::to_reader(|| Ok(io::stdout().write_all(text)?)).map(|()| Exit::Success)
}

/// Ends at SIGTERM or SIGINT. It catches them from this call on, not only once it is awaited.
fn stop_signal() -> io::Result<impl Future<Output = ()> + Unpin> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(Box::pin(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }))
}

async fn serve(arguments: ServeArguments) -> Result<()> {
    let flags = Flags {
        data_dir: arguments.data,
        listen: arguments.listen,
        tls_certificate: arguments.tls_certificate,
        tls_key: arguments.tls_key,
        behind_tls_proxy: arguments.behind_tls_proxy,
        trusted_proxies: arguments.trusted_proxy,
        allow_dirs: arguments.allow_dir,
        init_file: arguments.init,
        store: arguments.store,
        catalog: arguments.cluster.catalog.map(Secret::new),
        shared_dir: arguments.cluster.shared_dir,
    };
    let settings = Settings::load(arguments.config.as_deref(), flags)?;
    let mut stop = stop_signal()?;
    let mut server = tokio::select! {
        started = Server::start(settings) => started?,
        () = &mut stop => return Ok(()),
    };
    server.publish()?;
    writeln!(io::stdout(), "Moulin is listening on {}", server.url)?;
    tracing::info!("the console is at {}/", server.url);
    let password_file = server.engine.users().password_file();
    if password_file.exists() {
        tracing::info!("the password of user ADMIN is in {}", password_file.display());
    }
    tokio::select! {
        () = stop => {}
        eviction = server.engine.store().eviction() => bail!("{eviction}. Start it again."),
    }
    tracing::info!("shutting down");
    server.stop().await;
    Ok(())
}
