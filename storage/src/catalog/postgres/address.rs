//! A catalog's URL: the server, the way to reach it safely, and the schema there.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use moulin_types::{Error, Result};
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;
use uuid::Uuid;

const DEFAULT_SCHEMA: &str = "moulin";
const DEFAULT_PORT: u16 = 5432;
const NAME_BYTES_MAX: usize = 63;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A server that acknowledges nothing for this long is out of reach.
const SILENCE_MAX: Duration = Duration::from_secs(15);
const PROBE_INTERVAL: Duration = Duration::from_secs(3);

/// It shows without its user and password.
pub(crate) struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    /// Needs no escaping.
    pub schema: String,
    /// Is in the name of each session that is opened through this value, and of no other.
    pub run: String,
}

impl Address {
    /// No error quotes the URL.
    pub(crate) fn parse(url: &str) -> Result<Arc<Self>> {
        let malformed = || {
            refusal(
                "must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, percent-encoded",
            )
        };
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme))
            || url.matches('@').count() > 1
        {
            return Err(malformed());
        }
        let host_start = url.find('@').unwrap_or(0);
        let (base, query) = url.split_at(url[host_start..].find('?').map_or(url.len(), |at| host_start + at));
        let mut options: Vec<_> = query.trim_start_matches('?').split_terminator('&').collect();
        let mut take = |name: &str| {
            let option = options.extract_if(.., |option| option.starts_with(name)).last()?;
            Some(percent_decode_str(&option[name.len()..]).decode_utf8_lossy().into_owned())
        };
        let (schema, mode, authorities) = (take("schema="), take("sslmode="), take("sslrootcert="));
        let mut config: Config = format!("{base}?{}", options.join("&")).parse().map_err(|_| malformed())?;
        if config.get_hosts().is_empty() {
            return Err(malformed());
        }

        let schema = schema.unwrap_or_else(|| DEFAULT_SCHEMA.to_owned());
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        if !(1..=NAME_BYTES_MAX).contains(&schema.len()) || !schema.bytes().all(is_plain) {
            return Err(refusal("takes a schema of up to 63 lower-case letters, digits and underscores"));
        }
        let is_encrypted = match mode.as_deref() {
            None => authorities.is_some() || !is_on_this_machine(&config),
            Some("disable") => false,
            Some("require" | "verify-full") => true,
            Some(_) => return Err(refusal("takes sslmode=verify-full, require or disable")),
        };
        config.ssl_mode(if is_encrypted { SslMode::Require } else { SslMode::Disable });
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        config
            .tcp_user_timeout(SILENCE_MAX)
            .keepalives_idle(PROBE_INTERVAL)
            .keepalives_interval(PROBE_INTERVAL);
        let tls = MakeRustlsConnect::new(tls_config(is_encrypted, authorities.as_deref())?);
        Ok(Arc::new(Self { config, tls, schema, run: Uuid::new_v4().simple().to_string() }))
    }

    /// The key of an advisory lock that is this catalog's alone.
    pub(crate) fn lock_key(&self, name: &str) -> i64 {
        xxhash_rust::xxh3::xxh3_64(format!("moulin {} {name}", self.schema).as_bytes()).cast_signed()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { config, schema, .. } = self;
        let host = match &config.get_hosts()[0] {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        };
        let port = config.get_ports().first().unwrap_or(&DEFAULT_PORT);
        write!(f, "postgres://{host}:{port}/{}?schema={schema}", config.get_dbname().unwrap_or_default())
    }
}

fn is_on_this_machine(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

/// The server's certificate and name are always verified: against a PEM file, or else the system's authorities.
fn tls_config(is_used: bool, authorities: Option<&str>) -> Result<ClientConfig> {
    let failed = |cause: rustls::Error| Error::io("set up TLS for the catalog", cause);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(failed)?;
    let mut roots = RootCertStore::empty();
    match authorities {
        _ if !is_used => {}
        None => return Ok(builder.with_platform_verifier().map_err(failed)?.with_no_client_auth()),
        Some(path) => {
            let unreadable = |cause| Error::io("read the catalog's sslrootcert", cause);
            for certificate in CertificateDer::pem_file_iter(path).map_err(unreadable)? {
                roots.add(certificate.map_err(unreadable)?).map_err(failed)?;
            }
        }
    }
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

fn refusal(rule: &str) -> Error {
    Error::refusal(format!("The setting catalog {rule}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_an_address_nor_a_refusal_shows_the_password() {
        let address =
            Address::parse("postgres://u:hun?ter/2@localhost:6/d?schema=s_1&sslmode=disable").unwrap();
        assert_eq!(address.to_string(), "postgres://localhost:6/d?schema=s_1");
        assert_eq!(address.config.get_password(), Some(&b"hun?ter/2"[..]));
        for url in [
            "postgres://u:hun@ter@localhost/d",
            "postgres://u:hunter/d",
            "postgres://u:hunter@/d",
            "postgres://localhost/d?password=a&hunter=1",
            "postgres://localhost/d?sslmode=hunter",
            "postgres://localhost/d?schema=hunter;",
            "mysql://u:hunter@localhost/d",
            "password=hunter host=localhost",
        ] {
            let message = Address::parse(url).err().unwrap().to_string();
            assert!(
                message.contains("catalog") && !message.contains("hun") && !message.contains("ter@"),
                "{url}"
            );
        }
    }

    #[test]
    fn only_this_machine_is_reached_in_the_clear_unasked() {
        for (rest, is_local) in [
            ("localhost/d", true),
            ("127.0.0.2,[::1]/d", true),
            ("%2Frun%2Fpostgresql/d", true),
            ("db.invalid/d", false),
            ("localhost,db.invalid/d", false),
            ("localhost/d?hostaddr=192.0.2.1", false),
        ] {
            assert_eq!(
                is_on_this_machine(&format!("postgres://{rest}").parse().unwrap()),
                is_local,
                "{rest}"
            );
        }
    }
}
