//! `moulin status`: the rows of PIPELINE_STATUS, for a person or for a monitor.

use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use moulin_engine::health::{Health, LAG_SECONDS_MAX, duration};
use moulin_types::ObjectName;

use super::client::{Answer, Client, Record};
use super::connect::{Connection, Purpose};
use super::exit::Exit;
use super::output::{self, Format, one_line};

pub const EXAMPLES: &str = "\
Examples:
  moulin status --data /var/lib/moulin              What is wrong, why, and what to type
  moulin status --all                               Also what is well
  moulin status --url https://moulin.internal:8642 --token-file token -o json

Exit status: 0 if all is well or paused, 6 if something is behind or needs a look, 5 if something is failing,
3 if the server cannot be reached.";

/// Unless all are asked for, what is wrong must not scroll away.
const WELL_ROWS_MAX: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// List everything that is well, however much it is
    #[arg(long)]
    all: bool,
    /// Data that has waited longer than this is behind
    #[arg(long, value_name = "SECONDS", default_value_t = LAG_SECONDS_MAX)]
    max_lag: u64,
    /// How the status is printed; CSV and JSON have every row and column
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { all, max_lag, output, connection }: Arguments) -> Result<Exit> {
    let work = move |client: &Client| {
        let Answer { columns, chunks } =
            client.execute(&format!("SELECT * FROM TABLE(PIPELINE_STATUS(MAX_LAG_SECONDS => {max_lag}))"))?;
        let rows = chunks.collect::<Result<Vec<_>>>()?.concat();
        let records: Vec<_> = rows.iter().map(|row| Record::of(&columns, row.clone())).collect();
        match output {
            Format::Table => output::to_reader(|| describe(&mut io::stdout().lock(), &records, all))?,
            _ => output::print(Answer { columns, chunks: Box::new(std::iter::once(Ok(rows))) }, output)?,
        }
        Ok(match records.iter().map(health).min() {
            Some(Health::Failing) => Exit::Broken,
            Some(Health::Behind | Health::Warning) => Exit::Degraded,
            _ => Exit::Success,
        })
    };
    connection.run(Purpose::Observe, work).await
}

/// What a newer server calls otherwise deserves a look.
fn health(record: &Record) -> Health {
    Health::ALL.into_iter().find(|health| health.name() == record.text("HEALTH")).unwrap_or(Health::Warning)
}

fn name(record: &Record) -> String {
    let part = |column| Some(record.text(column).to_owned()).filter(|part| !part.is_empty());
    let name = record.text("NAME").to_owned();
    one_line(&ObjectName { database: part("DATABASE_NAME"), schema: part("SCHEMA_NAME"), name }.to_string())
}

fn lag(record: &Record) -> String {
    record.text("LAG_SECONDS").parse().map(duration).unwrap_or_default()
}

/// Something paused counts only while work waits for it.
fn needs_attention(record: &Record) -> bool {
    let is_positive = |column| record.text(column).parse().is_ok_and(|figure: f64| figure > 0.0);
    match health(record) {
        Health::Ok => false,
        Health::Paused => is_positive("BACKLOG") || is_positive("LAG_SECONDS"),
        Health::Failing | Health::Behind | Health::Warning => true,
    }
}

/// The records come worst first.
fn describe(out: &mut impl Write, records: &[Record], all: bool) -> Result<()> {
    let (unwell, well): (Vec<_>, Vec<_>) = records.iter().partition(|record| needs_attention(record));
    for record in unwell {
        let kind = record.text("KIND").to_lowercase();
        writeln!(out, "{}", one_line(&format!("{}  {kind} {}", record.text("HEALTH"), name(record))))?;
        let mut state = record.text("STATE").to_owned();
        if !matches!(record.text("BACKLOG"), "" | "0") {
            state += &format!(", {} waiting", record.text("BACKLOG"));
        }
        if record.text("LAG_SECONDS").parse().is_ok_and(|seconds: f64| seconds >= 1.0) {
            state += &format!(", {} behind", lag(record));
        }
        let [cause, next_step, fix] = ["CAUSE", "NEXT_STEP", "FIX"].map(|column| record.text(column));
        for (label, text) in [("state", &*state), ("why", cause), ("next", next_step), ("sql", fix)] {
            if !text.is_empty() {
                writeln!(out, "  {label:6} {}", one_line(&text.replace('\n', " ")))?;
            }
        }
        writeln!(out)?;
    }
    let shown = if all { &well[..] } else { &well[..well.len().min(WELL_ROWS_MAX)] };
    if !shown.is_empty() {
        writeln!(out, "{}", table(shown).trim_fmt())?;
        if shown.len() < well.len() {
            writeln!(out, "... and {} more, which --all lists", well.len() - shown.len())?;
        }
        writeln!(out)?;
    }
    let counts = records.chunk_by(|a, b| health(a) == health(b));
    let counts: Vec<_> =
        counts.map(|alike| format!("{} {}", alike.len(), health(&alike[0]).name())).collect();
    match counts.is_empty() {
        true => writeln!(out, "This role sees no pipes, tasks or streams.")?,
        false => writeln!(out, "{}", counts.join(", ").to_lowercase())?,
    }
    Ok(())
}

fn table(records: &[&Record]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header(["HEALTH", "KIND", "NAME", "STATE", "LAG", "BACKLOG", "LAST SUCCESS"]);
    for record in records {
        let text = |column| one_line(record.text(column));
        let kind = text("KIND").to_lowercase();
        table.add_row([
            text("HEALTH"),
            kind,
            name(record),
            text("STATE"),
            lag(record),
            text("BACKLOG"),
            text("LAST_SUCCESS"),
        ]);
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table
        .column_iter_mut()
        .skip(4)
        .take(2)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}
