//! A warehouse's options, and what they come to on this server.

use std::time::Duration;

use jiff::Timestamp;
use moulin_config::{ByteSize, Settings};
use moulin_query::{Clusters, Remote, WorkerIdentity};
use moulin_types::{Error, Options, Result};
use serde::{Deserialize, Serialize};

use crate::Engine;

pub(super) const MONITOR_OPTION: &str = "RESOURCE_MONITOR";

/// X-Small has these, and each larger size twice what the one before has.
const SMALLEST_THREADS: usize = 8;
const SMALLEST_MEMORY: ByteSize = ByteSize::gib(16);
const REMOTE_SCAN_MIN_DEFAULT: ByteSize = ByteSize::mib(256);
const STATEMENTS_MAX_DEFAULT: u64 = 8;

/// Each size as SHOW has it, and its other spellings.
const SIZES: [(&str, &str); 10] = [
    ("X-Small", "XSMALL"),
    ("Small", "SMALL"),
    ("Medium", "MEDIUM"),
    ("Large", "LARGE"),
    ("X-Large", "XLARGE"),
    ("2X-Large", "XXLARGE X2LARGE"),
    ("3X-Large", "XXXLARGE X3LARGE"),
    ("4X-Large", "X4LARGE"),
    ("5X-Large", "X5LARGE"),
    ("6X-Large", "X6LARGE"),
];

const OPTIONS: [&str; 21] = [
    "AUTO_RESUME",
    "AUTO_SUSPEND",
    "CLUSTERS",
    "ENABLE_QUERY_ACCELERATION",
    "GENERATION",
    "INITIALLY_SUSPENDED",
    "MAX_CLUSTER_COUNT",
    "MAX_CONCURRENCY_LEVEL",
    "MIN_CLUSTER_COUNT",
    "MIN_REMOTE_SCAN",
    "QUERY_ACCELERATION_MAX_SCALE_FACTOR",
    "QUERY_MEMORY",
    "RESOURCE_CONSTRAINT",
    MONITOR_OPTION,
    "SCALING_POLICY",
    "STATEMENT_QUEUED_TIMEOUT_IN_SECONDS",
    "STATEMENT_TIMEOUT_IN_SECONDS",
    "THREADS",
    "WAIT_FOR_COMPLETION",
    "WAREHOUSE_SIZE",
    "WAREHOUSE_TYPE",
];

/// As the catalog has it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Definition {
    pub options: Options,
    pub suspended: bool,
    pub resumed_at: Option<Timestamp>,
    pub updated_at: Option<Timestamp>,
}

/// What its options say.
pub(super) struct Shape {
    pub of_type: &'static str,
    pub clusters_min: u64,
    pub clusters_max: u64,
    pub auto_suspend_seconds: Option<u64>,
    pub auto_resume: bool,
    pub scaling_policy: &'static str,
    pub queued_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
    pub monitor: Option<String>,
    pub remote: Option<RemoteShape>,
    /// A position in [`SIZES`].
    size: Option<usize>,
    threads: Option<usize>,
    memory: Option<ByteSize>,
    statements_max: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Share {
    pub threads: usize,
    pub memory_bytes: usize,
}

#[derive(Clone, PartialEq)]
pub(super) struct RemoteShape {
    /// The `HOST:PORT` of each cluster's scheduler.
    pub clusters: Vec<String>,
    pub scan_min: ByteSize,
}

impl RemoteShape {
    fn take(options: &mut Options) -> Result<Option<Self>> {
        let scan_min = options.take_with("MIN_REMOTE_SCAN", |text| text.parse().ok())?;
        let clusters = options.take_list("CLUSTERS")?.unwrap_or_default();
        let is_address = |text: &str| {
            let (host, port) = text.rsplit_once(':').unwrap_or_default();
            url::Host::parse(host).is_ok() && port.parse::<u16>().is_ok()
        };
        if let Some(wrong) = clusters.iter().find(|address| !is_address(address)) {
            return Err(Error::invalid(format!(
                "Each of CLUSTERS is a scheduler's HOST:PORT, and '{wrong}' is not."
            )));
        }
        let scan_min = scan_min.unwrap_or(REMOTE_SCAN_MIN_DEFAULT);
        Ok((!clusters.is_empty()).then_some(Self { clusters, scan_min }))
    }

    pub fn open(&self, engine: &Engine) -> Result<Remote> {
        if engine.store().scratch().is_encrypted() {
            return Err(Error::unsupported(
                "a warehouse with CLUSTERS under encrypt_data, as executors write plain files",
            ));
        }
        let secret = engine.settings().worker_secret.as_ref();
        let secret = secret
            .ok_or_else(|| Error::invalid("A warehouse with CLUSTERS needs the setting worker_secret."))?;
        let clusters = Clusters::new(WorkerIdentity::of(secret.expose())?, &self.clusters);
        Ok(Remote { clusters, bytes_min: self.scan_min.as_u64() })
    }
}

pub(super) fn is_option(key: &str) -> bool {
    OPTIONS.contains(&key)
}

fn size_position(text: &str) -> Option<usize> {
    let spells = |word: &str| word.eq_ignore_ascii_case(text);
    SIZES.iter().position(|(shown, others)| spells(shown) || others.split(' ').any(spells))
}

/// The size as SHOW has it, from any of its spellings.
pub fn warehouse_size(text: &str) -> Option<&'static str> {
    size_position(text).map(|position| SIZES[position].0)
}

impl Shape {
    /// Fails if any option is not valid.
    pub fn of(mut options: Options) -> Result<Self> {
        let mut one_of = |key: &str, words: &[&'static str]| {
            options.take_choice(key, words).map(|word| word.unwrap_or(words[0]))
        };
        let of_type = one_of("WAREHOUSE_TYPE", &["STANDARD", "SNOWPARK-OPTIMIZED", "ADAPTIVE"])?;
        let scaling_policy = one_of("SCALING_POLICY", &["STANDARD", "ECONOMY"])?;
        one_of("GENERATION", &["1", "2"])?;
        options.take_word("RESOURCE_CONSTRAINT")?;
        options.take_u64("QUERY_ACCELERATION_MAX_SCALE_FACTOR")?;
        for key in ["ENABLE_QUERY_ACCELERATION", "INITIALLY_SUSPENDED", "WAIT_FOR_COMPLETION"] {
            options.take_bool(key)?;
        }
        let seconds =
            |text: &str| if text.eq_ignore_ascii_case("NULL") { Some(0) } else { text.parse::<u64>().ok() };
        let auto_suspend_seconds = options.take_with("AUTO_SUSPEND", seconds)?.unwrap_or(600);
        let limit = |seconds: Option<u64>| seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs);
        let memory = |text: &str| text.parse().ok().filter(|memory| *memory >= ByteSize::mib(1));
        let shape = Self {
            of_type,
            clusters_min: options.take_u64("MIN_CLUSTER_COUNT")?.unwrap_or(1),
            clusters_max: options.take_u64("MAX_CLUSTER_COUNT")?.unwrap_or(1),
            auto_suspend_seconds: (auto_suspend_seconds > 0).then_some(auto_suspend_seconds),
            auto_resume: options.take_bool("AUTO_RESUME")?.unwrap_or(true),
            scaling_policy,
            queued_timeout: limit(options.take_u64("STATEMENT_QUEUED_TIMEOUT_IN_SECONDS")?),
            timeout: limit(options.take_u64("STATEMENT_TIMEOUT_IN_SECONDS")?),
            monitor: options.take_name(MONITOR_OPTION)?.map(|monitor| monitor.name),
            remote: RemoteShape::take(&mut options)?,
            size: options.take_with("WAREHOUSE_SIZE", size_position)?,
            threads: options.take_with("THREADS", |text| text.parse().ok().filter(|threads| *threads > 0))?,
            memory: options.take_with("QUERY_MEMORY", memory)?,
            statements_max: options.take_u64("MAX_CONCURRENCY_LEVEL")?,
        };
        options.finish("WAREHOUSE")?;
        if !(1..=shape.clusters_max).contains(&shape.clusters_min) {
            return Err(Error::invalid("MIN_CLUSTER_COUNT must be from 1 to MAX_CLUSTER_COUNT."));
        }
        Ok(shape)
    }

    pub fn size_name(&self) -> &'static str {
        SIZES[self.size.unwrap_or(0)].0
    }

    pub fn credits_per_hour(&self) -> u64 {
        1 << self.size.unwrap_or(0)
    }

    fn has_size(&self) -> bool {
        self.size.is_some() || self.threads.is_some() || self.memory.is_some() || self.remote.is_some()
    }

    /// How many statements run at once. At least one, so that no setting leaves a queue that never moves.
    pub fn statements_max(&self) -> usize {
        let each = self.statements_max.or(self.has_size().then_some(STATEMENTS_MAX_DEFAULT));
        let clusters =
            self.remote.as_ref().map_or(0, |remote| remote.clusters.len() as u64).max(self.clusters_max);
        let all = each.map_or(u64::MAX, |each| each.max(1).saturating_mul(clusters));
        usize::try_from(all).unwrap_or(usize::MAX)
    }

    /// Never more than the server has.
    pub fn share(&self, settings: &Settings) -> Option<Share> {
        let threads = self.threads.or(self.size.map(|size| SMALLEST_THREADS << size));
        let memory = self.memory.or(self.size.map(|size| ByteSize::b(SMALLEST_MEMORY.as_u64() << size)));
        let memory = memory.map_or(settings.query_memory, |memory| memory.min(settings.query_memory));
        self.has_size().then(|| Share {
            threads: threads.map_or(settings.threads, |threads| threads.min(settings.threads)),
            memory_bytes: usize::try_from(memory.as_u64()).unwrap_or(usize::MAX),
        })
    }
}
