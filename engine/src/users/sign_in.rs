//! Turns a credential and an address into an [`Identity`], or a refusal.
//!
//! The slow work, a hash or a signature, comes first. The rest is decided within the commit that records the attempt,
//! so attempts that race cannot pass a lock, or spend one passcode twice.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use lru::LruCache;
use moulin_storage::logins::{LoginRecord, LoginState};
use moulin_storage::{ObjectId, Reader, Transaction};
use moulin_types::{Error, ErrorCode, Result, excerpt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::identity::{Client, Factor, Identity};
use super::password::{self, Password};
use super::throttle::Throttle;
use super::user::User;
use super::{ADMIN_USER, Users, access_token, key_pair, mfa, network_policy, oauth};

/// Each check takes 19 MiB.
const CONCURRENT_HASHES_MAX: usize = 4;
/// A credential that comes with every request enters the history this often, for each address.
const RECORDED_EVERY: Duration = Duration::from_secs(3600);
const RECORDED_MAX: NonZeroUsize = NonZeroUsize::new(10_000).expect("it is not zero");

pub enum Proof {
    /// Or an access token in its place.
    Password(Password),
    KeyPair(String),
    AccessToken(String),
    Oauth(String),
    /// Any of the last three.
    Bearer(String),
    /// The same, or a token that only the streaming API takes.
    StreamingBearer(String),
    /// Whether the client has shown the token that the server keeps in its data folder.
    Owner(bool),
}

pub struct Attempt {
    pub proof: Proof,
    /// A token names its user itself, and then this must agree if it is there.
    pub login_name: Option<String>,
    pub client: Client,
}

/// What is remembered of recent attempts. Losing it lets nobody in.
pub(super) struct Door {
    pub hashes: Arc<Semaphore>,
    passwords: Throttle,
    /// Tokens cannot be guessed, so this only keeps their failures from flooding the history.
    tokens: Throttle,
    recorded: Mutex<LruCache<(ObjectId, Factor, IpAddr), Instant>>,
    pub keys: oauth::KeyCache,
}

impl Default for Door {
    fn default() -> Self {
        Self {
            hashes: Arc::new(Semaphore::new(CONCURRENT_HASHES_MAX)),
            passwords: Throttle::default(),
            tokens: Throttle::default(),
            recorded: Mutex::new(LruCache::new(RECORDED_MAX)),
            keys: oauth::KeyCache::default(),
        }
    }
}

impl Proof {
    /// Tells tokens apart by their form.
    fn sorted(self) -> Self {
        match self {
            Self::Password(Password { text, .. }) | Self::Bearer(text) | Self::StreamingBearer(text)
                if access_token::holder(&text).is_some() =>
            {
                Self::AccessToken(text)
            }
            Self::StreamingBearer(token) if key_pair::is_scoped(&token) => Self::StreamingBearer(token),
            Self::Bearer(token) | Self::StreamingBearer(token) => {
                if key_pair::has_form(&token) {
                    Self::KeyPair(token)
                } else {
                    Self::Bearer(token)
                }
            }
            other => other,
        }
    }

    /// Its name in the history, and the one refusal of anyone who has not proved who they are.
    fn kind(&self) -> (&'static str, Error) {
        match self {
            Self::Password(_) => ("PASSWORD", password::refusal()),
            Self::KeyPair(_) | Self::StreamingBearer(_) => ("RSA_KEYPAIR", key_pair::refusal()),
            Self::AccessToken(_) => ("PROGRAMMATIC_ACCESS_TOKEN", access_token::refusal()),
            Self::Oauth(_) => (oauth::FACTOR, oauth::refusal()),
            Self::Bearer(_) => (oauth::FACTOR, key_pair::refusal()),
            Self::Owner(_) => ("OWNER_TOKEN", password::refusal()),
        }
    }
}

/// What a proof has shown.
struct Evidence {
    user: Option<ObjectId>,
    /// The error is for the history.
    proven: Result<Factor>,
    password: Option<password::Checked>,
    factor_name: &'static str,
    refusal: Error,
    client: Client,
}

struct Verdict {
    /// As the client hears it.
    outcome: Result<Identity>,
    record: LoginRecord,
    state: LoginState,
}

impl Users {
    /// The one way in, for a login and for a request that carries its own credential.
    pub async fn authenticate(self: &Arc<Self>, attempt: Attempt) -> Result<Arc<Identity>> {
        let is_login = !matches!(attempt.proof, Proof::Bearer(_) | Proof::StreamingBearer(_));
        let attempt = Attempt { proof: attempt.proof.sorted(), ..attempt };
        let (turn, vouched) = match &attempt.proof {
            Proof::Password(_) => (Some(self.door.hashes.clone().acquire_owned().await), None),
            Proof::Oauth(token) | Proof::Bearer(token) => (None, Some(self.verify_oauth(token).await)),
            _ => (None, None),
        };
        let users = Arc::clone(self);
        let decided = crate::blocking(move || {
            // It is held to the end, so that each password meets the throttle with the failures before it counted.
            let _turn = turn;
            let evidence = Arc::new(users.examine(attempt, vouched)?);
            if evidence.password.is_some() {
                users.decide_password(evidence)
            } else {
                users.decide_token(evidence, is_login)
            }
        });
        decided.await.map(Arc::new)
    }

    fn examine(&self, attempt: Attempt, vouched: Option<Result<oauth::Vouched>>) -> Result<Evidence> {
        let Attempt { proof, login_name, mut client } = attempt;
        for text in [&mut client.name, &mut client.version].into_iter().flatten() {
            *text = excerpt(text.as_bytes()).into_owned();
        }
        let login_name = login_name.filter(|name| !name.is_empty()).map(|name| name.to_uppercase());
        let ((factor_name, mut refusal), mut password) = (proof.kind(), None);
        let (user, mut proven) = match proof {
            Proof::Password(given) => {
                if !self.door.passwords.allows(client.address, Instant::now()) {
                    let message =
                        "Too many failed logins have come from this address. Try again in a few seconds.";
                    return Err(Error::new(ErrorCode::LimitExceeded, message));
                }
                let name = login_name.as_deref().unwrap_or_default();
                let user = self.store.read(|reader| User::with_login(reader, name))?;
                password = Some(given.check(user.as_ref().map(|user| &user.account))?);
                (user, Ok(Factor::Password))
            }
            Proof::KeyPair(token) => self.store.read(|reader| key_pair::check(reader, &token))?,
            Proof::StreamingBearer(token) => self.check_scoped(&token)?,
            Proof::AccessToken(secret) => self.store.read(|reader| access_token::check(reader, &secret))?,
            Proof::Oauth(_) | Proof::Bearer(_) => match vouched.unwrap_or_else(|| Err(refusal.clone())) {
                Ok(vouched) => self.store.read(|reader| vouched.user(reader))?,
                Err(error) => {
                    // Only the holder of a genuine token hears of its expiry, and anyone of an outage.
                    if error.code() == ErrorCode::OauthTokenExpired || error.is_transient() {
                        refusal = error.clone();
                    }
                    (None, Err(error))
                }
            },
            Proof::Owner(is_shown) => {
                let admin = self.store.read(|reader| User::named(reader, ADMIN_USER))?;
                (admin, if is_shown { Ok(Factor::Owner) } else { Err(refusal.clone()) })
            }
        };
        let is_other = login_name.zip(user.as_ref()).is_some_and(|(name, user)| name != user.login_name());
        if is_other && proven != Ok(Factor::Owner) {
            proven = Err(Error::new(refusal.code(), "The token is for another user than the one named."));
        }
        Ok(Evidence { user: user.map(|user| user.object.id), proven, password, factor_name, refusal, client })
    }

    fn decide_password(&self, evidence: Arc<Evidence>) -> Result<Identity> {
        let outcome = self.decide_and_record(&evidence);
        match outcome.as_ref().map_err(Error::code) {
            Ok(identity) if evidence.new_hash().is_some() => self.note_new_password(&identity.user),
            Ok(_) | Err(ErrorCode::PasscodeRequired | ErrorCode::PasswordExpired) => {}
            Err(_) => self.door.passwords.note_failure(evidence.client.address, Instant::now()),
        }
        outcome
    }

    fn decide_token(&self, evidence: Arc<Evidence>, is_login: bool) -> Result<Identity> {
        let (address, now) = (evidence.client.address, Instant::now());
        let outcome = self.store.read(|reader| evidence.judge(reader))?.outcome;
        let is_news = match &outcome {
            Ok(_) if is_login => true,
            Ok(identity) => {
                let (mut recorded, key) =
                    (self.door.recorded.lock(), (identity.user_id, identity.factor.clone(), address));
                let is_due = recorded.get(&key).is_none_or(|last| now - *last >= RECORDED_EVERY);
                is_due.then(|| recorded.put(key, now)).is_some()
            }
            Err(_) => self
                .door
                .tokens
                .allows(address, now)
                .then(|| self.door.tokens.note_failure(address, now))
                .is_some(),
        };
        if is_news { self.decide_and_record(&evidence) } else { outcome }
    }

    fn decide_and_record(&self, evidence: &Arc<Evidence>) -> Result<Identity> {
        let shared = Arc::clone(evidence);
        self.store.commit(move |tx| shared.record(tx)).wait().unwrap_or_else(|error| {
            // Someone must be able to come in and make room on a full disk.
            tracing::warn!(%error, "an attempt to sign in is missing from the history");
            let verdict = self.store.read(|reader| evidence.judge(reader))?;
            let must_be_stored = verdict.record.second_factor.is_some() || evidence.new_hash().is_some();
            verdict.outcome.and_then(|identity| if must_be_stored { Err(error) } else { Ok(identity) })
        })
    }
}

impl Evidence {
    fn new_hash(&self) -> Option<&String> {
        self.password.as_ref()?.new_hash.as_ref()
    }

    /// The outer error is the catalog's.
    fn record(&self, tx: &Transaction) -> Result<Result<Identity>> {
        let Verdict { outcome, record, state } = self.judge(tx)?;
        tx.log_login(&record)?;
        if let Some(user) = self.user {
            tx.set_login_state(user, &state)?;
        }
        if let (Ok(identity), Some(hash)) = (&outcome, self.new_hash())
            && let Some(mut user) = User::with_id(tx, identity.user_id)?
        {
            (user.account.password_hash, user.account.password_set_at) = (Some(hash.clone()), Some(tx.now()));
            user.account.must_change_password = false;
            user.store(tx)?;
        }
        Ok(outcome)
    }

    fn judge(&self, reader: &Reader) -> Result<Verdict> {
        let (now, address) = (Timestamp::now(), self.client.address);
        let user = self.user.map_or(Ok(None), |id| User::with_id(reader, id))?;
        let mut state = self.user.map_or_else(|| Ok(LoginState::default()), |id| reader.login_state(id))?;
        let mut record = LoginRecord {
            user: user.as_ref().map(|user| (user.object.id, user.object.name.clone())),
            address,
            client_type: self.client.name.clone(),
            client_version: self.client.version.clone(),
            first_factor: self.factor_name.to_owned(),
            second_factor: None,
            error: None,
        };
        let (outcome, cause) = match self.identify(reader, user, &mut state, now) {
            Ok((user, factor)) => {
                let admitted = self.admit(reader, &user, factor, &mut state, now);
                record.second_factor = matches!(admitted, Ok((_, true))).then(|| mfa::METHOD.to_owned());
                let cause = admitted.as_ref().err().cloned();
                (admitted.map(|(identity, _)| identity), cause)
            }
            // Exactly what someone would hear who named no user at all.
            Err(cause) => {
                (network_policy::check(reader, None, address).and(Err(self.refusal.clone())), Some(cause))
            }
        };
        record.error = cause.map(|cause| (cause.code().number().into(), cause.message().to_owned()));
        Ok(Verdict { outcome, record, state })
    }

    fn identify(
        &self,
        reader: &Reader,
        user: Option<User>,
        state: &mut LoginState,
        now: Timestamp,
    ) -> Result<(User, Factor)> {
        let factor = self.proven.clone()?;
        let user = user.ok_or_else(|| self.refusal.clone())?;
        if let Some(password) = &self.password {
            // Who may not come in at all must not be able to lock others out.
            if !network_policy::admits(reader, None, self.client.address)? {
                network_policy::check(reader, self.user, self.client.address)?;
            }
            password.first_factor(&user.account, state, now)?;
        }
        Ok((user, factor))
    }

    /// Also gives whether it took a passcode.
    fn admit(
        &self,
        reader: &Reader,
        user: &User,
        factor: Factor,
        state: &mut LoginState,
        now: Timestamp,
    ) -> Result<(Identity, bool)> {
        let identity = Identity::admit(reader, user, factor, self.client.clone())?;
        if !identity.is_owner() && user.account.locked_until.is_some_and(|end| now < end) {
            return Err(Error::new(
                ErrorCode::UserLocked,
                "User temporarily locked. Contact your administrator.",
            ));
        }
        let second = self.password.as_ref().map(|password| password.second_factor(&user.account, state, now));
        let took_passcode = second.transpose()?.unwrap_or(false);
        state.last_success = Some(now);
        Ok((identity, took_passcode))
    }
}
