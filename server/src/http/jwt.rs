//! Key-pair authentication, for logins and for the REST calls, and the tokens of the streaming API.

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use moulin_engine::Engine;
use moulin_types::{Error, ErrorCode, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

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
    let mut signed = Validation::new(Algorithm::RS256);
    signed.validate_exp = false;
    signed.validate_aud = false;
    signed.required_spec_claims.clear();

    // The claims say which key to check them with: `ACCOUNT.USER` and `ACCOUNT.USER.SHA256:digest`.
    let claims = unverified::<Claims>(token, &signed)?;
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

/// A token that this server signs, and that only the streaming API takes.
#[derive(Serialize, Deserialize)]
struct Scoped {
    sub: String,
    exp: u64,
}

/// Trades a key-pair JWT for a scoped token. Blocks.
pub fn exchange_for_streaming(engine: &Engine, token: &str) -> Result<String> {
    let user = authenticate(engine, token)?;
    let key = EncodingKey::from_secret(&scoped_key(engine, &user)?);
    let claims =
        Scoped { sub: user, exp: jsonwebtoken::get_current_timestamp() + LIFETIME_SECONDS_MAX as u64 };
    jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key).map_err(Error::internal)
}

/// The user of a scoped token or of a key-pair JWT. Blocks.
pub fn authenticate_for_streaming(engine: &Engine, token: &str) -> Result<String> {
    if !jsonwebtoken::decode_header(token).is_ok_and(|header| header.alg == Algorithm::HS256) {
        return authenticate(engine, token);
    }
    let mut signed = Validation::new(Algorithm::HS256);
    signed.leeway = 0;
    let user = unverified::<Scoped>(token, &signed)?.sub;
    let key = DecodingKey::from_secret(&scoped_key(engine, &user)?);
    jsonwebtoken::decode::<Scoped>(token, &key, &signed).map(|_| user).map_err(|_| refusal())
}

/// It includes the user's keys, so a token ends when they change or the user can no longer log in.
fn scoped_key(engine: &Engine, user: &str) -> Result<Vec<u8>> {
    let keys = engine.users().public_keys(user)?;
    if keys.is_empty() {
        return Err(refusal());
    }
    let mut secret = engine.store().secret("streaming tokens")?;
    secret.extend(keys.iter().flat_map(|key| key.fingerprint.bytes()));
    Ok(secret)
}

/// The claims, which say whose key to check the signature with.
fn unverified<T: DeserializeOwned>(token: &str, signed: &Validation) -> Result<T> {
    let mut unsigned = signed.clone();
    unsigned.insecure_disable_signature_validation();
    let decoded = jsonwebtoken::decode(token, &DecodingKey::from_secret(&[]), &unsigned);
    decoded.map(|token| token.claims).map_err(|_| refusal())
}

fn refusal() -> Error {
    Error::new(ErrorCode::BadJwt, "JWT token is invalid.")
}
