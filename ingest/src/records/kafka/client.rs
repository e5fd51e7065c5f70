//! A librdkafka client for an integration: its settings, its login and its errors.
//!
//! No client joins a consumer group. Moulin's catalog decides who reads a partition, and from where.

use std::ffi::c_char;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moulin_types::{Error, Result};
use parking_lot::Mutex;
use rdkafka::bindings::{rd_kafka_oauthbearer_set_token, rd_kafka_t};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext};

use super::native::c_text;
use super::token::{self, Token};
use crate::integration::kafka::{KafkaIntegration, TokenSource};

/// An integration's properties override these.
const DEFAULTS: [(&str, &str); 4] = [
    ("client.id", "moulin"),
    ("check.crcs", "true"),
    ("reconnect.backoff.max.ms", "2000"),
    ("socket.keepalive.enable", "true"),
];
const FIXED: [(&str, &str); 9] = [
    ("allow.auto.create.topics", "false"),
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.metrics.push", "false"),
    // The end of a partition tells how far transaction markers and aborted records reach.
    ("enable.partition.eof", "true"),
    // A full queue otherwise stops fetching for a whole second.
    ("fetch.queue.backoff.ms", "5"),
    ("isolation.level", "read_committed"),
    ("log.connection.close", "false"),
];

/// Hears what librdkafka has to say about its connections.
#[derive(Default)]
pub(super) struct Listener {
    last_error: Mutex<Option<String>>,
    all_brokers_down: AtomicBool,
}

impl ClientContext for Listener {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AllBrokersDown) {
            self.all_brokers_down.store(true, Relaxed);
        } else {
            // The times in the bracket would make every repeat a new error.
            let reason = reason.rsplit_once(" (after ").map_or(reason, |(reason, _)| reason);
            *self.last_error.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Listener {}

pub(super) struct Client {
    pub consumer: BaseConsumer<Listener>,
    /// With when the next token is due.
    tokens: Option<(TokenSource, Mutex<Instant>)>,
    has_answered: AtomicBool,
}

impl Client {
    /// librdkafka reads records, and a group's offsets, only for a client that names a group.
    pub fn new(integration: &KafkaIntegration, group: Option<&str>) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Emerg).set("bootstrap.servers", &integration.bootstrap_servers);
        let given = integration.properties.iter().map(|(key, value)| (key.as_str(), value.expose()));
        for (key, value) in
            DEFAULTS.into_iter().chain(given).chain(FIXED).chain(group.map(|id| ("group.id", id)))
        {
            config.set(key, value);
        }
        if config.get("ssl.ca.location").or(config.get("ssl.ca.pem")).is_none() {
            // The built-in OpenSSL does not know where this system keeps its authorities.
            config.set("ssl.ca.location", "probe");
        }
        let consumer = config.create_with_context(Listener::default()).map_err(|error| match error {
            KafkaError::ClientCreation(cause) => Error::io("set up the Kafka client", cause),
            // The others quote a property's value.
            _ => Error::io("set up the Kafka client", "a setting is not valid"),
        })?;
        let tokens = integration.tokens.clone().map(|source| (source, Mutex::new(Instant::now())));
        Ok(Self { consumer, tokens, has_answered: AtomicBool::new(false) })
    }

    pub fn handle(&self) -> *mut rd_kafka_t {
        self.consumer.client().native_ptr()
    }

    /// Renews the token and takes in the client's events. Call it every few seconds at least.
    pub fn serve(&self) -> Result<()> {
        while let Some(event) = self.consumer.poll(Duration::ZERO) {
            if event.is_ok() {
                return Err(Error::internal("a Kafka record went to the wrong queue"));
            }
        }
        if let Some((source, due)) = &self.tokens
            && let Some(mut due) = due.try_lock().filter(|due| **due <= Instant::now())
        {
            let token = token::fetch(source)?;
            self.set_token(&token)?;
            *due = Instant::now() + token.lifetime / 2;
        }
        Ok(())
    }

    fn set_token(&self, token: &Token) -> Result<()> {
        let extensions = token.extensions.iter().flat_map(|(key, value)| [c_text(key), c_text(value)]);
        let extensions = extensions.collect::<Result<Vec<_>>>()?;
        let mut pointers: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
        let (text, mut cause) = (c_text(&token.text)?, [0 as c_char; 1]);
        let expiry = Timestamp::now().as_millisecond() + token.lifetime.as_millis() as i64;
        // SAFETY: every pointer is to a live buffer of the stated length, and all are copied.
        let outcome = unsafe {
            rd_kafka_oauthbearer_set_token(
                self.handle(),
                text.as_ptr(),
                expiry,
                c"moulin".as_ptr(),
                pointers.as_mut_ptr(),
                pointers.len(),
                cause.as_mut_ptr(),
                cause.len(),
            )
        };
        match outcome {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
            _ => Err(Error::io("log in to Kafka", "the token has expired, or an extension is not valid")),
        }
    }

    pub fn note_answer(&self) {
        self.has_answered.store(true, Relaxed);
        self.consumer.context().last_error.lock().take();
    }

    /// Whether every broker has been tried in vain, and none has ever answered.
    pub fn is_shut_out(&self) -> bool {
        !self.has_answered.load(Relaxed) && self.consumer.context().all_brokers_down.swap(false, Relaxed)
    }

    /// A request that fails mostly just times out. The reason is what went wrong with the connection.
    pub fn failure(&self, doing: &str, cause: impl Display) -> Error {
        match &*self.consumer.context().last_error.lock() {
            Some(reason) => Error::io(doing, format_args!("{cause}: {reason}")),
            None => Error::io(doing, cause),
        }
    }
}
