//! Moulin's settings and limits.
//!
//! A setting comes from the first of these that has it: a flag, a `MOULIN_*` environment variable,
//! the TOML file, the default. Loaded settings have been checked, and never show a secret.

mod network;
mod secret;
mod sources;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

pub use bytesize::ByteSize;
use serde::Deserialize;

pub use network::Network;
pub use secret::Secret;
pub use sources::{ConfigError, Flags};

/// The longest duration, so that adding one to a clock never overflows.
const YEAR_MS: u64 = 365 * 24 * 3_600_000;

/// Everything that can be configured. `docs/configuration.md` is the user's view of it.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The folder that holds the catalog, the tables and the internal stages.
    pub data_dir: PathBuf,
    /// The URL of a PostgreSQL database that holds the catalog in the data folder's place, for several nodes.
    pub catalog: Option<Secret>,
    /// The folder that those nodes share. Unset, the data folder.
    pub shared_dir: Option<PathBuf>,
    /// What a server and the processes of its remote warehouses know each other by.
    pub worker_secret: Option<Secret>,
    /// How long a node may be silent before the others take over its work.
    pub node_timeout_ms: u64,
    /// The URL of a bucket or container that holds the tables' files in the data folder's place.
    pub store: Option<String>,
    /// Where the store is reached, if not at its cloud's own address.
    pub store_endpoint: Option<String>,
    /// The disk space that local copies of the store's files may take.
    pub store_cache_max: ByteSize,
    /// The address to serve on. Port 0 picks a free port.
    pub listen: SocketAddr,
    /// A PEM file with the server's certificate, and then those of any intermediate authorities.
    pub tls_certificate: Option<PathBuf>,
    /// A PEM file with that certificate's private key.
    pub tls_key: Option<PathBuf>,
    /// The operator's word that clients reach the server only through a proxy that ends TLS.
    pub behind_tls_proxy: bool,
    /// The proxies whose `X-Forwarded-For` header is believed.
    pub trusted_proxies: Vec<Network>,
    /// The connections that may be open at once.
    pub connections_max: usize,
    /// The sessions that may be open at once. One user may have half of them.
    pub sessions_max: usize,
    /// How long the server waits for a client to send or to read.
    pub client_timeout_ms: u64,
    /// The only folders that `file://` stages may reach.
    pub allow_dirs: Vec<PathBuf>,
    /// SQL statements to run at start.
    pub init_file: Option<PathBuf>,
    /// The file that these settings came from. It is no setting itself.
    #[serde(skip)]
    pub config_file: Option<PathBuf>,
    /// The password that the first start gives `ADMIN`. One is generated otherwise.
    pub admin_password: Option<Secret>,
    /// The key that protects secrets and data keys, as 64 hexadecimal digits.
    pub secret_key: Option<Secret>,
    /// An owner-only file that holds it. With neither, the first start makes one in the data folder.
    pub secret_key_file: Option<PathBuf>,
    /// The key that it replaces, for the start that changes it.
    pub previous_secret_key: Option<Secret>,
    pub previous_secret_key_file: Option<PathBuf>,
    /// Whether new rows and staged files are encrypted at rest. Unset, as the data folder last had it.
    pub encrypt_data: Option<bool>,
    /// The relay for e-mail: `smtp://` or `smtps://`, with a user and password if it needs them.
    pub smtp_url: Option<Secret>,
    /// The address that e-mail is sent from.
    pub smtp_from: Option<String>,
    /// The threads that one load or query may use. At least 1.
    pub threads: usize,
    /// The memory that running queries share before they spill to disk.
    pub query_memory: ByteSize,
    /// Whether queries skip partitions, narrow numbers and order joins by what is known of the data.
    pub use_statistics: bool,
    /// The memory that one result set of a script, or one JavaScript call, may take.
    pub script_memory: ByteSize,
    /// How long a JavaScript function may take for one row.
    pub javascript_call_ms: u64,
    /// The longest record that a file may hold.
    pub record_size_max: ByteSize,
    /// Whether a load keeps a Parquet file's pages of free text as they are compressed.
    pub adopt_parquet_pages: bool,
    /// A partition ends at about this many rows, if its size does not end it before.
    pub partition_rows: u64,
    /// How long a watched file must stay unchanged to count as whole, where its close cannot be seen.
    pub quiet_period_ms: u64,
    /// How long a request waits for its statement before the client is told to poll.
    pub long_query_ms: u64,
    /// How long a session token lasts before the client must renew it.
    pub session_token_ms: u64,
    /// How long an unused session, or an unread result, is kept.
    pub session_idle_ms: u64,
    /// How long a transaction may be idle while it keeps another from a lock.
    pub transaction_idle_ms: u64,
    /// The disk space that all query results waiting for their clients may take.
    pub result_disk_max: ByteSize,
    /// The disk space that results may take for RESULT_SCAN and for answering a repeated query.
    pub kept_results_max: ByteSize,
    /// The room in the catalog for the history of statements. The oldest are forgotten.
    pub query_history_max: ByteSize,
    /// The free space that loads leave on the data folder's disk. Unset, it follows from the disk's size.
    pub disk_reserve: Option<ByteSize>,
    /// How often maintenance looks for tables to compact. Clean-up comes at multiples of it.
    pub maintenance_interval_ms: u64,
    /// How long the load history keeps an entry that no file's rows or rejects depend on.
    pub load_history_retention_ms: u64,
    /// How long a rejected record stays in its error table. Unset, until it is replayed or removed.
    pub reject_retention_ms: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data_dir: PathBuf::from("moulin-data"),
            catalog: None,
            shared_dir: None,
            worker_secret: None,
            node_timeout_ms: 6_000,
            store: None,
            store_endpoint: None,
            store_cache_max: ByteSize::gib(8),
            listen: SocketAddr::from((Ipv4Addr::LOCALHOST, 8642)),
            tls_certificate: None,
            tls_key: None,
            behind_tls_proxy: false,
            trusted_proxies: Vec::new(),
            connections_max: 4096,
            sessions_max: 10_000,
            client_timeout_ms: 75_000,
            allow_dirs: Vec::new(),
            init_file: None,
            config_file: None,
            admin_password: None,
            secret_key: None,
            secret_key_file: None,
            previous_secret_key: None,
            previous_secret_key_file: None,
            encrypt_data: None,
            smtp_url: None,
            smtp_from: None,
            threads: std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
            query_memory: ByteSize::gib(2),
            use_statistics: true,
            script_memory: ByteSize::mib(512),
            javascript_call_ms: 30_000,
            record_size_max: ByteSize::mib(128),
            adopt_parquet_pages: true,
            partition_rows: 1 << 20,
            quiet_period_ms: 2_000,
            long_query_ms: 30_000,
            session_token_ms: 3_600_000,
            session_idle_ms: 14_400_000,
            transaction_idle_ms: 300_000,
            result_disk_max: ByteSize::gib(16),
            kept_results_max: ByteSize::gib(2),
            query_history_max: ByteSize::mib(256),
            disk_reserve: None,
            maintenance_interval_ms: 1_000,
            load_history_retention_ms: 14 * 24 * 3_600_000,
            reject_retention_ms: None,
        }
    }
}

impl Settings {
    /// Whether clients reach the server through TLS, its own or a proxy's.
    pub fn is_encrypted(&self) -> bool {
        self.tls_certificate.is_some() || self.behind_tls_proxy
    }

    /// Refuses to serve beyond loopback in the clear. Commands that do not listen there need not ask.
    pub fn check_exposure(&self) -> Result<(), ConfigError> {
        if self.listen.ip().to_canonical().is_loopback() || self.is_encrypted() {
            return Ok(());
        }
        let rule = "reaches beyond this machine, which needs TLS: give --tls-certificate and --tls-key, or \
                    --behind-tls-proxy if a proxy ends TLS";
        Err(ConfigError::OutOfRange { setting: "listen", rule })
    }

    /// Refuses values of the right type that the server cannot work with.
    fn check(&self) -> Result<(), ConfigError> {
        let require = |holds: bool, setting, rule| match holds {
            true => Ok(()),
            false => Err(ConfigError::OutOfRange { setting, rule }),
        };
        let empty_password = self.admin_password.as_ref().is_some_and(|secret| secret.expose().is_empty());
        let empty_allow_dir = self.allow_dirs.iter().any(|dir| dir.as_os_str().is_empty());
        require(!self.data_dir.as_os_str().is_empty(), "data_dir", "must not be empty")?;
        require(self.catalog.is_some() || self.shared_dir.is_none(), "shared_dir", "needs a catalog")?;
        require(
            (1_000..=YEAR_MS).contains(&self.node_timeout_ms),
            "node_timeout_ms",
            "must be from 1 s to a year",
        )?;
        require(self.store.is_some() || self.store_endpoint.is_none(), "store_endpoint", "needs a store")?;
        require(
            self.smtp_url.is_some() == self.smtp_from.is_some(),
            "smtp_url",
            "and smtp_from go together",
        )?;
        for (setting, key, file) in [
            ("secret_key", &self.secret_key, &self.secret_key_file),
            ("previous_secret_key", &self.previous_secret_key, &self.previous_secret_key_file),
        ] {
            require(key.is_none() || file.is_none(), setting, "and its file cannot both be set")?;
        }
        require(
            self.tls_certificate.is_some() == self.tls_key.is_some(),
            "tls_certificate",
            "and tls_key go together",
        )?;
        for (setting, count) in
            [("connections_max", self.connections_max), ("sessions_max", self.sessions_max)]
        {
            require((1..=1_000_000).contains(&count), setting, "must be from 1 to 1000000")?;
        }
        require(!empty_allow_dir, "allow_dirs", "must not hold an empty path")?;
        let short_secret = self.worker_secret.as_ref().is_some_and(|secret| secret.expose().len() < 32);
        require(!short_secret, "worker_secret", "must have at least 32 characters")?;
        require(!empty_password, "admin_password", "must not be empty")?;
        require((1..=1024).contains(&self.threads), "threads", "must be from 1 to 1024")?;
        require(self.query_memory >= ByteSize::mib(1), "query_memory", "must be at least 1 MiB")?;
        require(self.script_memory >= ByteSize::mib(1), "script_memory", "must be at least 1 MiB")?;
        let record_sizes = ByteSize::kib(1)..=ByteSize::gib(1);
        require(
            record_sizes.contains(&self.record_size_max),
            "record_size_max",
            "must be from 1 KiB to 1 GiB",
        )?;
        require(
            (1000..=1 << 20).contains(&self.partition_rows),
            "partition_rows",
            "must be from 1,000 to 1,048,576",
        )?;
        require(self.quiet_period_ms <= YEAR_MS, "quiet_period_ms", "must be at most a year")?;
        for (setting, duration_ms) in [
            ("javascript_call_ms", self.javascript_call_ms),
            ("client_timeout_ms", self.client_timeout_ms),
            ("long_query_ms", self.long_query_ms),
            ("session_token_ms", self.session_token_ms),
            ("session_idle_ms", self.session_idle_ms),
            ("maintenance_interval_ms", self.maintenance_interval_ms),
            ("load_history_retention_ms", self.load_history_retention_ms),
            ("reject_retention_ms", self.reject_retention_ms.unwrap_or(YEAR_MS)),
            ("transaction_idle_ms", self.transaction_idle_ms),
        ] {
            require((1..=YEAR_MS).contains(&duration_ms), setting, "must be from 1 ms to a year")?;
        }
        Ok(())
    }
}
