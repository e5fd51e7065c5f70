//! `moulin sql`: statements from a flag, a file, standard input or a prompt.

use std::io::{self, BufWriter, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::client::Client;
use super::connect::Connection;
use super::output::{self, Format};
use super::report;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    connection: Connection,
    /// The database to start in [default: MAIN, if it exists]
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
    let Arguments { connection, database, schema, output, .. } = arguments;
    let work = move |client: &Client| {
        start_in(client, database, schema)?;
        match script {
            Some(script) => run_script(client, &script, output)?,
            None => prompt(client, output)?,
        }
        Ok(ExitCode::SUCCESS)
    };
    connection.run(false, work).await
}

/// A login would pass over a database or schema that does not exist; USE says so.
fn start_in(client: &Client, database: Option<String>, schema: Option<String>) -> Result<()> {
    for (kind, name) in [("DATABASE", database), ("SCHEMA", schema)] {
        if let Some(name) = name {
            let used = client.execute(&format!("USE {kind} IDENTIFIER({})", string_literal(&name)));
            used.map(drop).with_context(|| format!("cannot use {name}"))?;
        }
    }
    Ok(())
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
