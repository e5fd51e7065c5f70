//! How a server, a scheduler and its executors know each other.
//!
//! Each derives the same key and certificate from the shared secret, and accepts no other at either end of a
//! connection. So all traffic is encrypted and authenticated without any certificate to issue.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::Ed25519KeyPair;
use moulin_types::{Error, Result};
use rcgen::{CertificateParams, KeyPair};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Server, ServerTlsConfig};

const NAME: &str = "warehouse.moulin.invalid";
/// A peer that answers no ping for this long is taken for dead, as a frozen one closes no connection.
const SILENCE_MAX: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Identity {
    own: tonic::transport::Identity,
    trusted: Certificate,
}

impl Identity {
    pub fn of(secret: &str) -> Result<Self> {
        let seed = digest(&SHA256, format!("{NAME} {secret}").as_bytes());
        let key = Ed25519KeyPair::from_seed_unchecked(seed.as_ref()).map_err(Error::internal)?;
        let key = key.to_pkcs8v1().map_err(Error::internal)?;
        let key = KeyPair::try_from(key.as_ref()).map_err(Error::internal)?;
        let certificate = CertificateParams::new([NAME.to_owned()]).and_then(|named| named.self_signed(&key));
        let certificate = certificate.map_err(Error::internal)?.pem();
        Ok(Self {
            own: tonic::transport::Identity::from_pem(&certificate, key.serialize_pem()),
            trusted: Certificate::from_pem(certificate),
        })
    }

    pub(crate) fn secure(&self, endpoint: Endpoint) -> Result<Endpoint, tonic::transport::Error> {
        let tls = ClientTlsConfig::new().ca_certificate(self.trusted.clone()).identity(self.own.clone());
        let endpoint = endpoint.connect_timeout(SILENCE_MAX).http2_keep_alive_interval(SILENCE_MAX / 2);
        endpoint.keep_alive_timeout(SILENCE_MAX).tls_config(tls.domain_name(NAME).timeout(SILENCE_MAX))
    }

    /// Connects to `HOST:PORT` when it is first used, and again after a failure.
    pub(crate) fn channel(&self, address: &str) -> Result<Channel> {
        let endpoint =
            Endpoint::from_shared(format!("https://{address}")).and_then(|plain| self.secure(plain));
        Ok(endpoint.map_err(|_| Error::invalid(format!("'{address}' is not a HOST:PORT.")))?.connect_lazy())
    }

    pub(crate) fn server(&self) -> Result<Server> {
        let tls = ServerTlsConfig::new().identity(self.own.clone()).client_ca_root(self.trusted.clone());
        Server::builder().tls_config(tls.timeout(SILENCE_MAX)).map_err(Error::internal)
    }
}
