//! The log, on standard error.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;
use tracing_subscriber::util::SubscriberInitExt;

use super::log_secrets::{MaskedStderr, mask_json, without_libraries_details};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

pub fn start(default_level: &str, format: LogFormat) {
    // Ballista logs whole plans, with the constants of policies in them.
    let filter = EnvFilter::try_from_env("MOULIN_LOG")
        .unwrap_or_else(|_| format!("{default_level},ballista=off").into());
    let log = tracing_subscriber::fmt().with_env_filter(filter);
    match format {
        LogFormat::Text => {
            let log = log.with_ansi(io::stderr().is_terminal());
            without_libraries_details(log.with_writer(|| MaskedStderr(moulin_sql::mask_secrets)).finish())
                .init();
        }
        LogFormat::Json => {
            let log = log.json().flatten_event(true).with_span_list(false);
            without_libraries_details(log.with_writer(|| MaskedStderr(mask_json)).finish()).init();
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
    }
}
