//! The tokens of SASL OAUTHBEARER: from an OAuth server, or signed here for Amazon MSK.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use moulin_types::{Error, Result};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::web;
use crate::cloud;
use crate::integration::kafka::{OauthClient, TokenSource};

const MSK_LIFETIME: Duration = Duration::from_secs(900);
/// Of a token whose server does not say.
const LIFETIME_DEFAULT: Duration = Duration::from_secs(300);
const LIFETIME_MAX: Duration = Duration::from_secs(24 * 3_600);

pub(super) struct Token {
    pub text: String,
    pub lifetime: Duration,
    pub extensions: Vec<(String, String)>,
}

/// Blocks.
pub(super) fn fetch(source: &TokenSource) -> Result<Token> {
    match source {
        TokenSource::Oauth(client) => client_credentials(client),
        TokenSource::Msk { region, identity } => {
            let provider = cloud::block_on(identity.provider(region));
            let provider = provider.ok_or_else(|| Error::internal("an integration has no AWS identity"))?;
            let credentials = cloud::block_on(provider.provide_credentials())
                .map_err(|error| Error::io("get AWS credentials for MSK", cloud::causes(&error)))?;
            let now = SystemTime::now();
            let left = credentials.expiry().map(|expiry| expiry.duration_since(now).unwrap_or_default());
            let lifetime = left.unwrap_or(MSK_LIFETIME).min(MSK_LIFETIME);
            Ok(Token { text: sign_for_msk(credentials, region, now)?, lifetime, extensions: Vec::new() })
        }
    }
}

fn client_credentials(client: &OauthClient) -> Result<Token> {
    #[derive(Deserialize)]
    struct Grant {
        access_token: String,
        #[serde(default)]
        expires_in: Value,
    }
    let scope = client.scope.as_deref().map(|scope| ("scope", scope));
    let form: Vec<_> = [("grant_type", "client_credentials")].into_iter().chain(scope).collect();
    let request = cloud::http().post(client.endpoint.clone());
    let request = request.basic_auth(&client.id, Some(client.secret.expose())).form(&form);
    let grant: Grant = web::call(request, "get a token from the OAuth server")?.json()?;
    // Some servers send the number as a string.
    let seconds = grant.expires_in.as_u64().or_else(|| grant.expires_in.as_str()?.parse().ok());
    let lifetime = seconds.map_or(LIFETIME_DEFAULT, Duration::from_secs).min(LIFETIME_MAX);
    Ok(Token { text: grant.access_token, lifetime, extensions: client.extensions.clone() })
}

/// The token is a presigned URL, which the broker checks and nobody visits.
fn sign_for_msk(credentials: Credentials, region: &str, now: SystemTime) -> Result<String> {
    let address = format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(MSK_LIFETIME);
    let identity = credentials.into();
    let parameters = SigningParams::builder().identity(&identity).region(region).name("kafka-cluster");
    let parameters = parameters.time(now).settings(settings).build().map_err(Error::internal)?.into();
    let request = SignableRequest::new("GET", &address, std::iter::empty(), SignableBody::empty());
    let signed = sign(request.map_err(Error::internal)?, &parameters).map_err(Error::internal)?;
    let mut url = Url::parse(&address).map_err(Error::internal)?;
    url.query_pairs_mut().extend_pairs(signed.output().params()).append_pair("User-Agent", "moulin");
    Ok(BASE64_URL_SAFE_NO_PAD.encode(url.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signature is botocore's, with which Amazon's own Python signer makes these tokens.
    #[test]
    fn an_msk_token_is_signed_as_amazon_signs_it() {
        let credentials = Credentials::new("testkey", "testsecret", Some("a/b+c=".into()), None, "test");
        let at = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
        let token = sign_for_msk(credentials, "eu-west-1", at).unwrap();
        let url =
            Url::parse(str::from_utf8(&BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap()).unwrap();
        let value = |name| url.query_pairs().find(|(key, _)| key == name).unwrap().1;
        assert_eq!(url.host_str(), Some("kafka.eu-west-1.amazonaws.com"));
        assert_eq!(value("X-Amz-Security-Token"), "a/b+c=");
        assert_eq!(
            value("X-Amz-Signature"),
            "a10e039dce73c2308bb2c5c46fe4400f1a3b3b51a224afbef7d5f5752ed4d725"
        );
    }
}
