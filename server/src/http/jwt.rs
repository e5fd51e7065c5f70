//! Key-pair authentication, for logins and for Snowpipe's REST calls.

use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use moulin_engine::Engine;
use moulin_types::{Error, ErrorCode, Result};
use serde::Deserialize;

const LIFETIME_SECONDS_MAX: f64 = 3600.0;
/// How far ahead of ours the client's clock may be.
const CLOCK_SKEW_SECONDS: f64 = 60.0;
/// Times may be in seconds or milliseconds. As seconds, this one is past the year 5000.
const MILLISECONDS_FROM: f64 = 1e11;

#[derive(Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    iat: f64,
    exp: f64,
}

impl Claims {
    fn is_current(&self) -> bool {
        let seconds = |time: f64| if time >= MILLISECONDS_FROM { time / 1000.0 } else { time };
        let (issued, now) = (seconds(self.iat), jiff::Timestamp::now().as_duration().as_secs_f64());
        issued <= now + CLOCK_SKEW_SECONDS && now < seconds(self.exp).min(issued + LIFETIME_SECONDS_MAX)
    }
}

/// The user whose key signed the token. Every refusal reads the same, so none tells who exists. Blocks.
pub fn authenticate(engine: &Engine, token: &str) -> Result<String> {
    let refusal = || Error::new(ErrorCode::BadJwt, "JWT token is invalid.");
    let mut signed = Validation::new(Algorithm::RS256);
    signed.validate_exp = false;
    signed.validate_aud = false;
    signed.required_spec_claims.clear();
    let mut unsigned = signed.clone();
    unsigned.insecure_disable_signature_validation();

    // The claims say which key to check them with: `ACCOUNT.USER` and `ACCOUNT.USER.SHA256:digest`.
    let claims = jsonwebtoken::decode::<Claims>(token, &DecodingKey::from_secret(&[]), &unsigned)
        .map_err(|_| refusal())?
        .claims;
    let (_account, login_name) = claims.sub.split_once('.').ok_or_else(refusal)?;
    let fingerprint =
        claims.iss.strip_prefix(&claims.sub).and_then(|rest| rest.strip_prefix('.')).ok_or_else(refusal)?;
    let keys = engine.users().public_keys(login_name)?;
    let key = keys.iter().find(|key| key.fingerprint == fingerprint).ok_or_else(refusal)?;
    let key = DecodingKey::from_rsa_pem(key.pem().as_bytes()).map_err(|_| refusal())?;
    match jsonwebtoken::decode::<Claims>(token, &key, &signed) {
        Ok(verified) if verified.claims.is_current() => Ok(login_name.to_uppercase()),
        _ => Err(refusal()),
    }
}
