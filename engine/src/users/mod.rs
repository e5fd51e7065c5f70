//! Users, their credentials, and the rules by which they sign in.
//!
//! The catalog keeps a password only as its Argon2 hash and an access token only as its digest, and no message
//! quotes either. Until a client has proved who it is, no answer tells whether a user exists.

mod access_token;
mod ddl;
mod history;
mod identity;
mod key_pair;
mod mfa;
mod network_policy;
mod oauth;
mod password;
mod properties;
mod public_key;
mod show;
mod sign_in;
#[cfg(test)]
mod tests;
mod throttle;
mod totp;
mod user;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use moulin_config::Secret;
use moulin_sql::{Definition, ObjectStatement, ObjectType, ShowSubject, Statement};
use moulin_storage::{NewObject, ObjectId, ObjectKind, Store, durable};
use moulin_types::{Error, Result};
use rand::distr::{Alphanumeric, SampleString};
use tokio::sync::Notify;

pub(crate) use history::table_function;
pub use identity::{Client, Identity};
pub use oauth::ExternalOauth;
pub use password::{Passcode, Password};
pub use sign_in::{Attempt, Proof};
use user::Account;
pub(crate) use user::User;

use crate::ddl::role;
use crate::warehouse::ddl as warehouse;
use crate::{Engine, Outcome, StatementContext};

pub const ADMIN_USER: &str = "ADMIN";
pub(crate) const ADMIN_ROLE: &str = "ACCOUNTADMIN";
pub(crate) const DEFAULT_WAREHOUSE: &str = "COMPUTE_WH";

pub struct Users {
    store: Arc<Store>,
    door: sign_in::Door,
    revocations: Notify,
}

impl Users {
    pub(crate) fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self { store, door: sign_in::Door::default(), revocations: Notify::new() })
    }

    /// The file that holds ADMIN's generated password. It exists only while that password is in use.
    pub fn password_file(&self) -> PathBuf {
        self.store.dir().join("admin-password")
    }

    /// Ends after a statement that may have cost a user their sessions. Only one task may wait for it.
    pub async fn revocation(&self) {
        self.revocations.notified().await;
    }

    /// Creates what a new account starts with. A generated password is on disk before the commit that makes
    /// it the only way in; after a crash between the two, the next start begins again.
    pub(crate) fn create_account(&self, password: Option<&Secret>) -> Result<()> {
        if !self.store.read(|reader| reader.list_all(ObjectKind::User))?.is_empty() {
            return Ok(());
        }
        let password_hash = match password {
            Some(password) => {
                self.remove_password_file()?;
                password::hash(password.expose())?
            }
            None => {
                let (password, path) =
                    (Alphanumeric.sample_string(&mut rand::rng(), 24), self.password_file());
                durable::write_file(&path, format!("{password}\n").as_bytes())
                    .map_err(|error| Error::io(format!("write {}", path.display()), error))?;
                password::hash(&password)?
            }
        };
        let admin = Account {
            password_hash: Some(password_hash),
            default_role: Some(ADMIN_ROLE.to_owned()),
            ..Account::default()
        };
        let admin = NewObject::new(ObjectKind::User, ObjectId::ACCOUNT, ADMIN_USER, ADMIN_ROLE, &admin)?;
        let created = self.store.commit(|tx| {
            // Another node that started at the same time came first.
            if !tx.list_all(ObjectKind::User)?.is_empty() {
                return Ok(false);
            }
            tx.set_login_name(tx.create_object(admin)?.id, ADMIN_USER)?;
            role::create_system_roles(tx)?;
            warehouse::create_default(tx).map(|()| true)
        });
        if created.wait()? { Ok(()) } else { self.remove_password_file() }
    }

    fn note_new_password(&self, user: &str) {
        if user == ADMIN_USER
            && let Err(error) = self.remove_password_file()
        {
            tracing::warn!(%error, "the outdated password file stays");
        }
    }

    fn remove_password_file(&self) -> Result<()> {
        match std::fs::remove_file(self.password_file()) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(Error::io(format!("remove {}", self.password_file().display()), error))
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn register_views(engine: &Engine) {
    show::register_view(engine);
    history::register_view(engine);
}

/// Runs the statement if it is about users or network policies. It blocks.
pub(crate) fn execute(context: &StatementContext, statement: &Statement) -> Option<Result<Outcome>> {
    use ObjectType::{NetworkPolicy, User};
    Some(match statement {
        Statement::Create(create) => match create.definition {
            Definition::User => ddl::create(context, create),
            Definition::NetworkPolicy => network_policy::create(context, create),
            _ => return None,
        },
        Statement::AlterUser { name, if_exists, action } => {
            ddl::alter(context, name.as_deref(), *if_exists, action.clone())
        }
        Statement::Alter { kind: NetworkPolicy, name, if_exists, action } => {
            network_policy::alter(context, name, *if_exists, action.clone())
        }
        Statement::Object(ObjectStatement::SetAccountNetworkPolicy(name)) => {
            network_policy::set_on_account(context, name.clone())
        }
        Statement::Drop(drop) if drop.kind == User => ddl::drop(context, drop),
        Statement::Drop(drop) if drop.kind == NetworkPolicy => network_policy::drop(context, drop),
        Statement::Describe { kind: User, name } => show::describe(context, name),
        Statement::Describe { kind: NetworkPolicy, name } => network_policy::describe(context, name),
        Statement::Show(show) => match show.subject {
            ShowSubject::Objects(User) => show::show(context, show),
            ShowSubject::Objects(NetworkPolicy) => network_policy::show(context, show),
            ShowSubject::AccessTokens => access_token::show(context, show),
            ShowSubject::MfaMethods => mfa::show(context, show),
            _ => return None,
        },
        _ => return None,
    })
}
