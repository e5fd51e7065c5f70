//! Identities in Azure, and the options of its SDK.

use std::fmt::Display;
use std::sync::Arc;

use azure_core::credentials::TokenCredential;
use azure_core::error::ErrorKind;
use azure_core::http::{ClientOptions, RetryOptions, Transport};
use azure_identity::{
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId, WorkloadIdentityCredential,
    WorkloadIdentityCredentialOptions,
};
use moulin_config::Secret;
use moulin_types::{Error, Options, Result};
use url::Url;

use super::credentials::{Credentials, invalid};
use super::{HIDDEN, Properties, causes, http};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    source: Source,
    tenant: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Source {
    Anonymous,
    Sas(Secret),
    Application { id: String, secret: Secret },
    Server,
}

impl Identity {
    /// For an integration: AZURE_TENANT_ID, and its CREDENTIALS or else the server's.
    pub fn take(options: &mut Options) -> Result<Self> {
        let tenant = options.take_text("AZURE_TENANT_ID")?;
        let mut given = Credentials::take(options)?;
        let source = match given.pair("AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET")? {
            Some(_) if tenant.is_none() => {
                return Err(Error::invalid("AZURE_CLIENT_ID needs AZURE_TENANT_ID"));
            }
            Some((id, secret)) => Source::Application { id, secret },
            None => take_sas(&mut given)?.unwrap_or(Source::Server),
        };
        given.finish("Azure")?;
        Ok(Self { source, tenant })
    }

    pub(super) fn take_given(options: &mut Options) -> Result<Self> {
        let mut given = Credentials::take(options)?;
        let source = take_sas(&mut given)?.unwrap_or(Source::Anonymous);
        given.finish("Azure")?;
        Ok(Self { source, tenant: None })
    }

    /// The first two arguments of an SDK client. The credential keeps its token, so keep the client.
    pub fn authorize(&self, mut url: Url) -> Result<(Url, Option<Arc<dyn TokenCredential>>)> {
        let credential = match &self.source {
            Source::Anonymous => return Ok((url, None)),
            Source::Sas(token) => {
                url.set_query(Some(token.expose()));
                return Ok((url, None));
            }
            Source::Application { id, secret } => {
                application(self.tenant.as_deref().unwrap_or_default(), id.clone(), secret.expose())
            }
            Source::Server => server(self.tenant.clone()),
        };
        Ok((url, Some(credential.map_err(|error| failure("sign in to Azure", error))?)))
    }

    pub fn properties(&self) -> Properties {
        let mut properties = Vec::from_iter(self.tenant.clone().map(|tenant| ("AZURE_TENANT_ID", tenant)));
        match &self.source {
            Source::Sas(_) => properties.push(("AZURE_SAS_TOKEN", HIDDEN.to_owned())),
            Source::Application { id, .. } => {
                properties
                    .extend([("AZURE_CLIENT_ID", id.clone()), ("AZURE_CLIENT_SECRET", HIDDEN.to_owned())]);
            }
            Source::Anonymous | Source::Server => {}
        }
        properties
    }
}

/// The portal offers a token with and without its `?`, and as part of a URL.
fn take_sas(given: &mut Credentials) -> Result<Option<Source>> {
    let Some(token) = given.secret("AZURE_SAS_TOKEN")? else { return Ok(None) };
    let query = token.expose().rsplit('?').next().unwrap_or_default();
    if !query.split('&').any(|pair| pair.starts_with("sig=")) {
        return Err(invalid("an AZURE_SAS_TOKEN like 'sv=..&sig=..'; an account key is not one"));
    }
    Ok(Some(Source::Sas(Secret::new(query))))
}

fn application(tenant: &str, id: String, secret: &str) -> azure_core::Result<Arc<dyn TokenCredential>> {
    let options = ClientSecretCredentialOptions { client_options: client_options() };
    Ok(ClientSecretCredential::new(tenant, id, secret.to_owned().into(), Some(options))?)
}

/// The order of other languages' DefaultAzureCredential, which this SDK leaves to its callers.
fn server(tenant: Option<String>) -> azure_core::Result<Arc<dyn TokenCredential>> {
    let variable = |name| std::env::var(name).ok();
    let (tenant_id, client_id) =
        (tenant.or_else(|| variable("AZURE_TENANT_ID")), variable("AZURE_CLIENT_ID"));
    if let (Some(tenant), Some(id), Some(secret)) = (&tenant_id, &client_id, variable("AZURE_CLIENT_SECRET"))
    {
        return application(tenant, id.clone(), &secret);
    }
    let client_options = client_options();
    if variable("AZURE_FEDERATED_TOKEN_FILE").is_some() {
        let credential_options = ClientAssertionCredentialOptions { client_options };
        let options = WorkloadIdentityCredentialOptions {
            credential_options,
            client_id,
            tenant_id,
            token_file_path: None,
        };
        return Ok(WorkloadIdentityCredential::new(Some(options))?);
    }
    let user_assigned_id = client_id.map(UserAssignedId::ClientId);
    Ok(ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
        user_assigned_id,
        client_options,
    }))?)
}

/// Callers try again themselves; the SDK would do so for a minute without a word.
pub fn client_options() -> ClientOptions {
    let transport = Some(Transport::new(Arc::new(http().clone())));
    ClientOptions { transport, retry: RetryOptions::none(), ..ClientOptions::default() }
}

pub fn failure(doing: impl Display, error: azure_core::Error) -> Error {
    match error.kind() {
        // The reply's body may repeat what was signed.
        ErrorKind::HttpResponse { status, error_code: Some(code), .. } => {
            let status = u16::from(*status);
            super::failure(doing, matches!(status, 401 | 403), format_args!("HTTP {status} {code}"))
        }
        kind => {
            let refused = error.http_status().is_some_and(|status| matches!(u16::from(status), 401 | 403));
            super::failure(doing, refused || *kind == ErrorKind::Credential, causes(&error))
        }
    }
}
