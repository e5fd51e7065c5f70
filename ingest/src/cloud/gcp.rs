//! Identities in Google Cloud.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use moulin_config::Secret;
use moulin_types::{Options, Result};
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder};

use super::credentials::{Credentials, invalid};
use super::{HIDDEN, Properties, causes, failure};

/// Clones share their tokens.
#[derive(Clone)]
pub struct Identity {
    source: Source,
    tokens: Arc<OnceLock<GcpCredentialProvider>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Source {
    Anonymous,
    /// The text of a key file.
    ServiceAccount(Secret),
    /// Application default credentials.
    Server,
}

impl Identity {
    /// For an integration: its CREDENTIALS or else the server's.
    pub fn take(options: &mut Options) -> Result<Self> {
        Self::take_or(options, Source::Server)
    }

    pub(super) fn take_given(options: &mut Options) -> Result<Self> {
        Self::take_or(options, Source::Anonymous)
    }

    fn take_or(options: &mut Options, otherwise: Source) -> Result<Self> {
        let mut given = Credentials::take(options)?;
        let key = given.secret("GCP_SERVICE_ACCOUNT_KEY")?;
        given.finish("Google Cloud")?;
        if key.as_ref().is_some_and(|key| account_of(key).is_none()) {
            return Err(invalid(
                "a service account's JSON key file between $$ and $$ as GCP_SERVICE_ACCOUNT_KEY",
            ));
        }
        Ok(Self { source: key.map_or(otherwise, Source::ServiceAccount), tokens: Arc::default() })
    }

    /// A bearer token, renewed as it expires. There is none for an anonymous identity.
    pub async fn token(&self) -> Result<Option<String>> {
        let failed = |error| failure("sign in to Google Cloud", true, causes(&error));
        let tokens = match (self.tokens.get(), &self.source) {
            (_, Source::Anonymous) => return Ok(None),
            (Some(tokens), _) => tokens,
            (None, source) => {
                let builder = match source {
                    Source::ServiceAccount(key) => {
                        GoogleCloudStorageBuilder::new().with_service_account_key(key.expose())
                    }
                    _ => GoogleCloudStorageBuilder::from_env(),
                };
                // object_store lends its credentials only from a finished store. The bucket is never used.
                let store = builder.with_bucket_name("unused").build().map_err(failed)?;
                self.tokens.get_or_init(|| Arc::clone(store.credentials()))
            }
        };
        Ok(Some(tokens.get_credential().await.map_err(failed)?.bearer.clone()))
    }

    pub fn properties(&self) -> Properties {
        let Source::ServiceAccount(key) = &self.source else { return Vec::new() };
        let account = account_of(key).unwrap_or_default();
        vec![("GCP_SERVICE_ACCOUNT", account), ("GCP_SERVICE_ACCOUNT_KEY", HIDDEN.to_owned())]
    }
}

fn account_of(key: &Secret) -> Option<String> {
    let key: serde_json::Value = serde_json::from_str(key.expose()).ok()?;
    key["private_key"].as_str().and(key["client_email"].as_str()).map(str::to_owned)
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Identity {}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source.hash(state);
    }
}

/// Leaves out the tokens.
impl std::fmt::Debug for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.source.fmt(f)
    }
}
