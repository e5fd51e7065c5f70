//! The options of `CREATE SECURITY INTEGRATION .. TYPE = EXTERNAL_OAUTH`.

use moulin_sql::IntegrationType;
use moulin_storage::Object;
use moulin_types::{Error, ErrorCode, ObjectName, Options, Result};
use serde::Deserialize;
use url::{Host, Url};

use crate::users::public_key::PublicKey;

const PROVIDER: &str = "EXTERNAL_OAUTH_TYPE";
const ISSUER: &str = "EXTERNAL_OAUTH_ISSUER";
const KEYS_URL: &str = "EXTERNAL_OAUTH_JWS_KEYS_URL";
const KEYS: [&str; 2] = ["EXTERNAL_OAUTH_RSA_PUBLIC_KEY", "EXTERNAL_OAUTH_RSA_PUBLIC_KEY_2"];
const AUDIENCES: &str = "EXTERNAL_OAUTH_AUDIENCE_LIST";
const USER_CLAIMS: &str = "EXTERNAL_OAUTH_TOKEN_USER_MAPPING_CLAIM";
const USER_ATTRIBUTE: &str = "EXTERNAL_OAUTH_SNOWFLAKE_USER_MAPPING_ATTRIBUTE";
const BLOCKED_ROLES: &str = "EXTERNAL_OAUTH_BLOCKED_ROLES_LIST";
const ALLOWED_ROLES: &str = "EXTERNAL_OAUTH_ALLOWED_ROLES_LIST";
const ANY_ROLE_MODE: &str = "EXTERNAL_OAUTH_ANY_ROLE_MODE";
const SCOPE_DELIMITER: &str = "EXTERNAL_OAUTH_SCOPE_DELIMITER";
const SCOPE_CLAIM: &str = "EXTERNAL_OAUTH_SCOPE_MAPPING_ATTRIBUTE";
const KEYS_URLS_MAX: usize = 3;

/// An authorization server whose tokens are trusted.
pub struct ExternalOauth {
    pub(super) provider: &'static str,
    pub(super) issuer: String,
    pub(super) keys_urls: Vec<Url>,
    pub(super) keys: [Option<PublicKey>; 2],
    pub(super) audiences: Vec<String>,
    pub(super) user_claims: Vec<String>,
    pub(super) user_attribute: &'static str,
    pub(super) blocked_roles: Vec<String>,
    pub(super) allowed_roles: Option<Vec<String>>,
    pub(super) any_role_mode: &'static str,
    pub(super) scope_delimiter: Option<char>,
    pub(super) scope_claim: Option<&'static str>,
}

/// The definition of an integration of any type.
#[derive(Deserialize)]
struct Stored {
    of_type: IntegrationType,
    options: Options,
}

impl ExternalOauth {
    /// `None` unless the object is a security integration, and enabled.
    pub(super) fn of(integration: &Object) -> Result<Option<Self>> {
        let Stored { of_type, mut options } = integration.definition()?;
        let is_usable = of_type == IntegrationType::Security && options.take_bool("ENABLED")?.unwrap_or(true);
        is_usable.then(|| Self::parse(options)).transpose()
    }

    /// Takes every option but ENABLED and COMMENT.
    pub fn parse(mut options: Options) -> Result<Self> {
        match required("TYPE", options.take_word("TYPE")?)?.as_str() {
            "EXTERNAL_OAUTH" => {}
            other => return Err(Error::unsupported(format!("SECURITY INTEGRATION of TYPE = {other}"))),
        }
        let options = &mut options;
        let listed = |options: &mut Options, key| {
            required(key, options.take_list(key)?.filter(|list| !list.is_empty()))
        };
        let urls = options.take_list(KEYS_URL)?.unwrap_or_default();
        let parsed = Self {
            provider: required(
                PROVIDER,
                options.take_choice(PROVIDER, &["OKTA", "AZURE", "PING_FEDERATE", "CUSTOM"])?,
            )?,
            issuer: required(ISSUER, options.take_text(ISSUER)?.filter(|issuer| !issuer.is_empty()))?,
            keys_urls: urls.iter().map(|url| keys_url(url)).collect::<Result<_>>()?,
            keys: [take_key(options, KEYS[0])?, take_key(options, KEYS[1])?],
            // Snowflake falls back on the account's URL. Here only the client would say what that is.
            audiences: listed(options, AUDIENCES)?,
            user_claims: listed(options, USER_CLAIMS)?,
            user_attribute: required(
                USER_ATTRIBUTE,
                options.take_choice(USER_ATTRIBUTE, &["LOGIN_NAME", "EMAIL_ADDRESS"])?,
            )?,
            blocked_roles: take_roles(options, BLOCKED_ROLES)?.unwrap_or_default(),
            allowed_roles: take_roles(options, ALLOWED_ROLES)?.filter(|roles| !roles.is_empty()),
            any_role_mode: options
                .take_choice(ANY_ROLE_MODE, &["DISABLE", "ENABLE", "ENABLE_FOR_PRIVILEGE"])?
                .unwrap_or("DISABLE"),
            scope_delimiter: options.take_with(SCOPE_DELIMITER, |text| text.parse().ok())?,
            scope_claim: options.take_choice(SCOPE_CLAIM, &["scp", "scope"])?,
        };
        std::mem::take(options).finish("SECURITY INTEGRATION")?;
        if urls.len() > KEYS_URLS_MAX {
            return Err(invalid(KEYS_URL, "at most three URLs"));
        }
        let has_keys = !urls.is_empty() || parsed.keys.iter().any(Option::is_some);
        required(&format!("{KEYS_URL} or {}", KEYS[0]), has_keys.then_some(parsed))
    }

    /// The `type` of SHOW INTEGRATIONS.
    pub fn type_name(&self) -> String {
        format!("EXTERNAL_OAUTH - {}", self.provider)
    }

    /// The rows of DESCRIBE. None is a secret.
    pub fn properties(&self) -> Vec<(&'static str, String)> {
        let key = |slot: usize| self.keys[slot].as_ref().map(|key| key.base64.clone()).unwrap_or_default();
        vec![
            (PROVIDER, self.provider.to_owned()),
            (ISSUER, self.issuer.clone()),
            (KEYS_URL, self.keys_urls.iter().map(Url::as_str).collect::<Vec<_>>().join(",")),
            (KEYS[0], key(0)),
            (KEYS[1], key(1)),
            (AUDIENCES, self.audiences.join(",")),
            (USER_CLAIMS, self.user_claims.join(",")),
            (USER_ATTRIBUTE, self.user_attribute.to_owned()),
            (BLOCKED_ROLES, self.blocked_roles.join(",")),
            (ALLOWED_ROLES, self.allowed_roles.as_deref().unwrap_or_default().join(",")),
            (ANY_ROLE_MODE, self.any_role_mode.to_owned()),
            (SCOPE_DELIMITER, self.scope_delimiter.map(String::from).unwrap_or_default()),
            (SCOPE_CLAIM, self.scope_claim.unwrap_or_default().to_owned()),
        ]
    }
}

fn required<T>(key: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::invalid(format!("Missing option(s): {key}")))
}

fn invalid(key: &str, expected: &str) -> Error {
    Error::compilation(
        ErrorCode::InvalidOptionValue,
        format!("invalid value for '{key}': it must be {expected}"),
    )
}

fn take_key(options: &mut Options, key: &str) -> Result<Option<PublicKey>> {
    let parse = |text: String| {
        PublicKey::parse(&text).ok_or_else(|| invalid(key, "an RSA public key of 2048 to 8192 bits"))
    };
    options.take_text(key)?.map(parse).transpose()
}

fn take_roles(options: &mut Options, key: &str) -> Result<Option<Vec<String>>> {
    Ok(options.take_list(key)?.map(|roles| roles.iter().map(|role| role_name(role)).collect()))
}

/// Text that is no identifier, such as `data-team`, is the name as it stands.
pub(super) fn role_name(text: &str) -> String {
    ObjectName::parse(text)
        .ok()
        .filter(|name| name.schema.is_none())
        .map_or_else(|| text.to_owned(), |name| name.name)
}

/// Whoever can change the keys on their way can sign in as anyone.
fn keys_url(text: &str) -> Result<Url> {
    let is_safe = |url: &Url| {
        let is_local = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        (url.scheme() == "https" || url.scheme() == "http" && is_local)
            && url.username().is_empty()
            && url.password().is_none()
    };
    let url = Url::parse(text).ok().filter(is_safe);
    url.ok_or_else(|| {
        invalid(KEYS_URL, "an https URL, or an http one on loopback, without a user or password")
    })
}
