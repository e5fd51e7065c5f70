//! Where settings come from, and which source wins.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use figment::providers::{Format, Toml};
use figment::value::{Dict, Map, Value};
use figment::{Figment, Metadata, Profile, Provider};

use crate::{Network, Secret, Settings};

/// The settings that the environment may give. Other `MOULIN_*` variables belong to the clients.
const ENVIRONMENT_KEYS: &[&str] = &[
    "data_dir",
    "catalog",
    "shared_dir",
    "worker_secret",
    "node_timeout_ms",
    "store",
    "store_endpoint",
    "store_cache_max",
    "listen",
    "tls_certificate",
    "tls_key",
    "behind_tls_proxy",
    "trusted_proxies",
    "connections_max",
    "sessions_max",
    "client_timeout_ms",
    "allow_dirs",
    "init_file",
    "admin_password",
    "secret_key",
    "secret_key_file",
    "previous_secret_key",
    "previous_secret_key_file",
    "encrypt_data",
    "smtp_url",
    "smtp_from",
    "threads",
    "query_memory",
    "use_statistics",
    "record_size_max",
    "adopt_parquet_pages",
    "partition_rows",
    "quiet_period_ms",
    "script_memory",
    "javascript_call_ms",
    "long_query_ms",
    "session_token_ms",
    "session_idle_ms",
    "transaction_idle_ms",
    "result_disk_max",
    "kept_results_max",
    "query_history_max",
    "disk_reserve",
    "maintenance_interval_ms",
    "load_history_retention_ms",
    "reject_retention_ms",
];

/// The settings given on the command line. What is absent or empty leaves the other sources in force.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub data_dir: Option<PathBuf>,
    pub catalog: Option<Secret>,
    pub shared_dir: Option<PathBuf>,
    pub store: Option<String>,
    pub listen: Option<SocketAddr>,
    pub tls_certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub behind_tls_proxy: bool,
    pub trusted_proxies: Vec<Network>,
    pub allow_dirs: Vec<PathBuf>,
    pub init_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the configuration: {0}")]
    Unreadable(String),
    #[error("the setting {setting} {rule}")]
    OutOfRange { setting: &'static str, rule: &'static str },
}

impl From<figment::Error> for ConfigError {
    fn from(error: figment::Error) -> Self {
        // A TOML syntax error quotes its line, as `3 | key = value`, and the value may be a password.
        let quotes_source =
            |line: &str| line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|');
        let message = error.to_string();
        let lines: Vec<&str> = message.lines().filter(|line| !quotes_source(line)).map(str::trim).collect();
        Self::Unreadable(lines.join(" "))
    }
}

impl Settings {
    /// Reads and checks the settings. A `config_file` that is named must exist.
    pub fn load(config_file: Option<&Path>, flags: Flags) -> Result<Self, ConfigError> {
        let settings = Self::load_with(config_file, |name| std::env::var_os(name), flags)?;
        Ok(Self { config_file: config_file.map(Path::to_owned), ..settings })
    }

    pub(crate) fn load_with(
        config_file: Option<&Path>,
        variable: impl Fn(&str) -> Option<OsString>,
        flags: Flags,
    ) -> Result<Self, ConfigError> {
        let file = config_file.map_or_else(Figment::new, |path| Figment::from(Toml::file_exact(path)));
        // Lossy extraction reads numbers out of the environment's strings.
        let mut settings: Self = file.merge(Environment::read(variable)?).extract_lossy()?;

        settings.data_dir = flags.data_dir.unwrap_or(settings.data_dir);
        settings.catalog = flags.catalog.or(settings.catalog);
        settings.shared_dir = flags.shared_dir.or(settings.shared_dir);
        settings.store = flags.store.or(settings.store);
        settings.listen = flags.listen.unwrap_or(settings.listen);
        settings.tls_certificate = flags.tls_certificate.or(settings.tls_certificate);
        settings.tls_key = flags.tls_key.or(settings.tls_key);
        settings.behind_tls_proxy |= flags.behind_tls_proxy;
        if !flags.trusted_proxies.is_empty() {
            settings.trusted_proxies = flags.trusted_proxies;
        }
        settings.init_file = flags.init_file.or(settings.init_file);
        if !flags.allow_dirs.is_empty() {
            settings.allow_dirs = flags.allow_dirs;
        }
        settings.check()?;
        Ok(settings)
    }
}

/// The `MOULIN_*` variables, as text. Figment's own provider guesses at types, and would turn the
/// password `007` into `7`.
struct Environment(Dict);

impl Environment {
    fn read(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self, ConfigError> {
        let mut values = Dict::new();
        for &key in ENVIRONMENT_KEYS {
            let name = variable_name(key);
            let Some(text) = variable(&name) else { continue };
            let text =
                text.into_string().map_err(|_| ConfigError::Unreadable(format!("{name} is not UTF-8")))?;
            let value = match key {
                "trusted_proxies" => Value::from(text.split_terminator(',').collect::<Vec<_>>()),
                "allow_dirs" => Value::from(text.split_terminator(':').collect::<Vec<_>>()),
                _ => Value::from(text),
            };
            values.insert(key.to_owned(), value);
        }
        Ok(Self(values))
    }
}

impl Provider for Environment {
    fn metadata(&self) -> Metadata {
        Metadata::named("the environment").interpolater(|_, keys| variable_name(&keys.join("_")))
    }

    fn data(&self) -> Result<Map<Profile, Dict>, figment::Error> {
        Ok(Profile::Default.collect(self.0.clone()))
    }
}

fn variable_name(key: &str) -> String {
    format!("MOULIN_{}", key.to_ascii_uppercase())
}
