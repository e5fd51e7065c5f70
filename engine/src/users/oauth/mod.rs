//! External OAuth: an authorization server's access token stands for a user, and its scopes for their roles.

mod integration;
mod keys;

use std::sync::Arc;

use jsonwebtoken::{Algorithm, DecodingKey};
use moulin_storage::{ObjectId, ObjectKind, Privilege, Reader};
use moulin_types::{Error, ErrorCode, Result};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

pub use integration::ExternalOauth;
pub(super) use keys::KeyCache;

use super::identity::Factor;
use super::key_pair::{CLOCK_SKEW_SECONDS, signed_with, unverified};
use super::user::User;
use super::{ADMIN_ROLE, Users};
use crate::access::{RoleLimit, RoleSet};

pub(super) const FACTOR: &str = "OAUTH_ACCESS_TOKEN";
const PRIVILEGED_ROLES: [&str; 2] = [ADMIN_ROLE, "SECURITYADMIN"];
const BLOCKS_PRIVILEGED_ROLES: &str = "EXTERNAL_OAUTH_ADD_PRIVILEGED_ROLES_TO_BLOCKED_LIST";
const ROLE_SCOPE: &str = "session:role:";
const ANY_ROLE_SCOPE: &str = "session:role-any";

type Claims = Map<String, Value>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Scopes {
    roles: Vec<String>,
    has_any_role: bool,
}

/// A token that is genuine, current and meant for this server.
pub(super) struct Vouched {
    id: ObjectId,
    integration: ExternalOauth,
    claims: Claims,
}

pub(super) fn refusal() -> Error {
    Error::new(ErrorCode::BadOauthToken, "Invalid OAuth access token.")
}

fn invalid(why: &str) -> Error {
    Error::new(ErrorCode::BadOauthToken, format!("Invalid OAuth access token: {why}."))
}

/// A claim is a string or a list of them.
fn texts<'a>(claims: &'a Claims, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let values =
        claims.get(name).map(|claim| claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice));
    values.into_iter().flatten().filter_map(Value::as_str)
}

impl Users {
    pub(super) async fn verify_oauth(&self, token: &str) -> Result<Vouched> {
        let claims: Claims = unverified(token).ok_or_else(|| invalid("it is not a signed JWT"))?;
        let store = Arc::clone(&self.store);
        let all = crate::blocking(move || store.read(|reader| reader.list_all(ObjectKind::Integration)));
        let mut fault = invalid("no enabled security integration has its issuer");
        for object in all.await? {
            let issuer = claims.get("iss").and_then(Value::as_str);
            let Some(integration) =
                ExternalOauth::of(&object)?.filter(|one| Some(one.issuer.as_str()) == issuer)
            else {
                continue;
            };
            match self
                .check_signature(&integration, token)
                .await
                .and_then(|()| check_claims(&integration, &claims))
            {
                Ok(()) => return Ok(Vouched { id: object.id, integration, claims }),
                Err(error) => fault = error,
            }
        }
        Err(fault)
    }

    async fn check_signature(&self, integration: &ExternalOauth, token: &str) -> Result<()> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| refusal())?;
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(invalid("it is not signed with a public key"));
        }
        let has_signed = |key: DecodingKey| {
            jsonwebtoken::decode::<IgnoredAny>(token, &key, &signed_with(header.alg)).is_ok()
        };
        if integration.keys.iter().flatten().filter_map(|key| key.for_verifying()).any(has_signed) {
            return Ok(());
        }
        let mut fault = invalid("none of the integration's keys has signed it");
        for url in &integration.keys_urls {
            match self
                .door
                .keys
                .keys(url, header.kid.as_deref())
                .await
                .map(|keys| keys.into_iter().any(has_signed))
            {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) => fault = error,
            }
        }
        Err(fault)
    }
}

fn check_claims(integration: &ExternalOauth, claims: &Claims) -> Result<()> {
    if !texts(claims, "aud").any(|audience| integration.audiences.iter().any(|known| known == audience)) {
        return Err(invalid("its audience is not in the integration's list"));
    }
    let (now, time) =
        (jiff::Timestamp::now().as_duration().as_secs_f64(), |name| claims.get(name).and_then(Value::as_f64));
    if time("nbf").is_some_and(|start| start > now + CLOCK_SKEW_SECONDS) {
        return Err(invalid("it is not valid yet"));
    }
    match time("exp") {
        Some(end) if now < end => Ok(()),
        Some(_) => Err(Error::new(ErrorCode::OauthTokenExpired, "OAuth access token expired.")),
        None => Err(invalid("it never expires")),
    }
}

impl Vouched {
    /// The user of the first claim that names one.
    pub fn user(&self, reader: &Reader) -> Result<(Option<User>, Result<Factor>)> {
        for name in self.integration.user_claims.iter().flat_map(|claim| texts(&self.claims, claim)) {
            let user = match self.integration.user_attribute {
                "LOGIN_NAME" => User::with_login(reader, name)?,
                _ => only_user_with_email(reader, name)?,
            };
            if user.is_some() {
                return Ok((user, Ok(Factor::Oauth { integration: self.id, scopes: self.scopes() })));
            }
        }
        Ok((None, Err(invalid("its claims do not map to exactly one user"))))
    }

    fn scopes(&self) -> Scopes {
        // Entra ID gives an application's scopes as its roles.
        let usual: &[&str] =
            if self.integration.provider == "AZURE" { &["scp", "roles"] } else { &["scp", "scope"] };
        let claims = self.integration.scope_claim.as_ref().map_or(usual, std::slice::from_ref);
        let is_delimiter = |character| {
            self.integration.scope_delimiter.map_or(", ".contains(character), |only| only == character)
        };
        let scopes: Vec<_> = claims
            .iter()
            .flat_map(|claim| texts(&self.claims, claim))
            .flat_map(|text| text.split(is_delimiter))
            .map(str::trim)
            .collect();
        let role = |scope: &&str| {
            let (start, role) = scope.split_at_checked(ROLE_SCOPE.len())?;
            start.eq_ignore_ascii_case(ROLE_SCOPE).then(|| integration::role_name(role))
        };
        Scopes {
            roles: scopes.iter().filter_map(role).collect(),
            has_any_role: scopes.iter().any(|scope| scope.eq_ignore_ascii_case(ANY_ROLE_SCOPE)),
        }
    }
}

fn only_user_with_email(reader: &Reader, email: &str) -> Result<Option<User>> {
    let mut users =
        reader.list_all(ObjectKind::User)?.into_iter().map(User::of).collect::<Result<Vec<_>>>()?;
    users.retain(|user| {
        !email.is_empty()
            && user.account.email.as_ref().is_some_and(|known| known.eq_ignore_ascii_case(email))
    });
    Ok(users.pop().filter(|_| users.is_empty()))
}

/// The roles that the scopes allow, under the integration as it is now.
pub(super) fn role_limit(
    reader: &Reader,
    user: &User,
    integration: ObjectId,
    scopes: &Scopes,
) -> Result<RoleLimit> {
    let object = reader.object(integration)?.ok_or_else(refusal)?;
    let ExternalOauth { mut blocked_roles, allowed_roles, any_role_mode, .. } =
        ExternalOauth::of(&object)?.ok_or_else(refusal)?;
    if reader.parameter(ObjectId::ACCOUNT, BLOCKS_PRIVILEGED_ROLES)?.as_deref() != Some("false") {
        blocked_roles.extend(PRIVILEGED_ROLES.map(str::to_owned));
    }
    let may_use_any = match any_role_mode {
        "ENABLE_FOR_PRIVILEGE" => RoleSet::of_user(reader, user.object.id)?.holds(
            reader,
            Some(Privilege::UseAnyRole),
            integration,
        )?,
        mode => mode == "ENABLE",
    };
    let mut limit = RoleLimit {
        only: allowed_roles.map(Into::into),
        blocked: blocked_roles.into(),
        preferred: Arc::default(),
    };
    if !(may_use_any && scopes.has_any_role) {
        limit.preferred = scopes.roles.iter().filter(|role| limit.permits(role)).cloned().collect();
        if limit.preferred.is_empty() {
            return Err(Error::new(
                ErrorCode::RoleNotInToken,
                "The OAuth access token has no scope for a role that is allowed.",
            ));
        }
    }
    if !may_use_any {
        limit.only = Some(Arc::clone(&limit.preferred));
    }
    Ok(limit)
}
