//! The rules for each statement. A Snowflake statement that Moulin lacks is refused by name.

mod access;
mod alter;
mod alter_table;
mod constraint;
mod create;
mod derived;
mod dml;
mod external;
mod history;
mod layout;
mod loading;
mod maintenance;
mod monitor;
mod objects;
mod policy;
mod routine;
mod scripting;
mod sequence;
mod table;
mod task;
mod users;

use moulin_types::{Error, Result};
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::statement::*;

pub use layout::CLUSTER_BY;

pub use routine::select_of;

const KINDS: &[(&str, ObjectType)] = &[
    ("DATABASE", ObjectType::Database),
    ("SCHEMA", ObjectType::Schema),
    ("TABLE", ObjectType::Table),
    ("EXTERNAL TABLE", ObjectType::ExternalTable),
    ("DYNAMIC TABLE", ObjectType::DynamicTable),
    ("VIEW", ObjectType::View),
    ("MATERIALIZED VIEW", ObjectType::MaterializedView),
    ("STREAM", ObjectType::Stream),
    ("STAGE", ObjectType::Stage),
    ("FILE FORMAT", ObjectType::FileFormat),
    ("PIPE", ObjectType::Pipe),
    ("SEQUENCE", ObjectType::Sequence),
    ("FUNCTION", ObjectType::Function),
    ("PROCEDURE", ObjectType::Procedure),
    ("MASKING POLICY", ObjectType::MaskingPolicy),
    ("ROW ACCESS POLICY", ObjectType::RowAccessPolicy),
    ("TASK", ObjectType::Task),
    ("ALERT", ObjectType::Alert),
    ("USER", ObjectType::User),
    ("NETWORK POLICY", ObjectType::NetworkPolicy),
    ("ROLE", ObjectType::Role),
    ("WAREHOUSE", ObjectType::Warehouse),
    ("RESOURCE MONITOR", ObjectType::ResourceMonitor),
    ("INTEGRATION", ObjectType::Integration(None)),
    ("STORAGE INTEGRATION", ObjectType::Integration(Some(IntegrationType::Storage))),
    ("NOTIFICATION INTEGRATION", ObjectType::Integration(Some(IntegrationType::Notification))),
    ("KAFKA INTEGRATION", ObjectType::Integration(Some(IntegrationType::Kafka))),
    ("SECURITY INTEGRATION", ObjectType::Integration(Some(IntegrationType::Security))),
];

const OTHER_STATEMENTS: &[&str] = &["EXECUTE"];

/// Words that lead up to a kind of object, as HYBRID does to TABLE.
const KIND_QUALIFIERS: &str = "ACCESS AGGREGATION API APPLICATION AUTHENTICATION CATALOG COMPUTE DATABASE DYNAMIC EVENT \
    EXTERNAL FAILOVER FILE FUTURE GIT HYBRID ICEBERG IMPORTED KAFKA MANAGED MASKING MATERIALIZED NETWORK NOTIFICATION \
    PASSWORD PRIMARY PROJECTION RECURSIVE REPLICATION RESOURCE ROW SECONDARY SECURE SECURITY SEMANTIC SESSION STORAGE UNIQUE USER";

/// The last word of each kind of object, in the singular.
const KIND_NOUNS: &str = "ACCOUNT ALERT COLUMN DATABASE FORMAT FUNCTION GRANT GROUP INDEX INDEXE INTEGRATION KEY LOCK \
    MONITOR NOTEBOOK OBJECT PIPE POLICIE POLICY POOL PROCEDURE REGION REPOSITORY RESULT ROLE RULE SCHEMA SECRET SEQUENCE \
    SERVICE SHARE STAGE STREAM STREAMLIT TABLE TAG TASK TRANSACTION USER VARIABLE VIEW VOLUME WAREHOUSE";

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

impl Cursor<'_> {
    pub(crate) fn statement(&mut self) -> Result<Statement> {
        if let Some(statement) = self.scripting_statement()? {
            return Ok(statement);
        }
        if self.sees("SELECT") || self.sees("WITH") || self.peek(0) == &Token::LParen {
            return self.query().map(Statement::Query);
        }
        type Rule = fn(&mut Cursor) -> Result<Statement>;
        let rules: &[(&str, Rule)] = &[
            ("INSERT", |c| c.insert()),
            ("EXPLAIN", |c| c.explain()),
            ("UPDATE", |c| c.update_rows()),
            ("DELETE", |c| c.delete_rows()),
            ("MERGE", |c| c.merge_rows()),
            ("BEGIN", |c| c.begin_transaction()),
            ("START TRANSACTION", |c| c.begin_transaction()),
            ("SHOW LOCKS", |c| c.show_locks()),
            ("SHOW TRANSACTIONS", |c| c.show_transactions()),
            ("SHOW GRANTS", |c| c.show_grants(false)),
            ("SHOW FUTURE GRANTS", |c| c.show_grants(true)),
            ("USE SECONDARY ROLES", |c| c.use_secondary_roles()),
            ("GRANT", |c| c.grant()),
            ("REVOKE", |c| c.revoke()),
            ("CREATE", |c| c.create().map(Statement::Create)),
            ("DROP", |c| c.drop_object()),
            ("UNDROP", |c| c.undrop()),
            ("SHOW", |c| c.show()),
            ("DESCRIBE", |c| c.describe()),
            ("DESC", |c| c.describe()),
            ("USE", |c| c.use_object()),
            ("TRUNCATE", |c| c.truncate()),
            ("ALTER", |c| c.alter()),
            ("COMMENT", |c| c.comment()),
            ("EXECUTE TASK", |c| c.execute_task(ObjectType::Task)),
            ("EXECUTE ALERT", |c| c.execute_task(ObjectType::Alert)),
            ("COPY", |c| c.copy()),
            ("PUT", |c| {
                Ok(Statement::Put(Put {
                    source: c.file_url()?,
                    location: c.location()?,
                    options: c.options()?,
                }))
            }),
            ("GET", |c| {
                Ok(Statement::Get(Get {
                    location: c.location()?,
                    target: c.file_url()?,
                    options: c.options()?,
                }))
            }),
            ("LIST", |c| c.list()),
            ("LS", |c| c.list()),
            ("REMOVE", |c| c.remove()),
            ("RM", |c| c.remove()),
            ("COMMIT", |c| Ok(c.end_transaction(Statement::Commit))),
            ("ROLLBACK", |c| Ok(c.end_transaction(Statement::Rollback))),
        ];
        if let Some(rule) = self.eat_one_of(rules) {
            return rule(self);
        }
        Err(OTHER_STATEMENTS
            .iter()
            .find(|verb| self.sees(verb))
            .map_or_else(|| self.unexpected(), Error::unsupported))
    }

    /// The error for `verb` before a kind of object that it does not take here.
    fn other_kind(&self, verb: &str) -> Error {
        let mut phrase = verb.to_owned();
        let words: Vec<String> = (0..4).map_while(|at| self.word(at)).map(str::to_ascii_uppercase).collect();
        for word in &words {
            phrase = format!("{phrase} {word}");
            if is_among(word.strip_suffix('S').unwrap_or(word), KIND_NOUNS) {
                return Error::unsupported(phrase);
            } else if !is_among(word, KIND_QUALIFIERS) {
                break;
            }
        }
        self.unexpected()
    }

    pub(crate) fn kind(&mut self, verb: &str) -> Result<ObjectType> {
        self.refuse_other_roles(verb)?;
        self.eat_one_of(KINDS).ok_or_else(|| self.other_kind(verb))
    }

    fn eat_plural_kind(&mut self) -> Option<ObjectType> {
        KINDS.iter().map(|(_, kind)| *kind).find(|kind| self.eat(&kind.plural()))
    }

    /// Only a name is left, so its first word is not a kind of object.
    fn sees_bare_name(&self) -> bool {
        matches!(self.peek(1), Token::EOF | Token::Period)
    }

    fn end_transaction(&mut self, statement: Statement) -> Statement {
        self.eat("WORK");
        statement
    }

    fn drop_object(&mut self) -> Result<Statement> {
        let kind = self.kind("DROP")?;
        let if_exists = self.eat("IF EXISTS");
        let name = self.name(kind)?;
        let restrict = self.eat_one_of(&[("CASCADE", false), ("RESTRICT", true)]).unwrap_or(false);
        Ok(Statement::Drop(DropObject { kind, name, if_exists, restrict }))
    }

    fn truncate(&mut self) -> Result<Statement> {
        self.refuse(&["MATERIALIZED VIEW"], "TRUNCATE")?;
        self.eat("TABLE");
        let if_exists = self.eat("IF EXISTS");
        if self.peek(1) == &Token::LParen && self.eat("ERROR_TABLE") {
            let table = self.parenthesized(|argument| argument.name(ObjectType::Table))?;
            return Ok(Statement::TruncateErrors { table, if_exists });
        }
        Ok(Statement::Truncate { table: self.name(ObjectType::Table)?, if_exists })
    }

    fn describe(&mut self) -> Result<Statement> {
        if self.eat("SEARCH OPTIMIZATION ON") {
            return self.name(ObjectType::Table).map(Statement::DescribeSearchOptimization);
        }
        let kind = if self.sees_bare_name() { ObjectType::Table } else { self.kind("DESCRIBE")? };
        let name = self.name(kind)?;
        if matches!(kind, ObjectType::Table | ObjectType::ExternalTable | ObjectType::View)
            && self.eat("TYPE")
        {
            self.expect_token(Token::Eq)?;
            self.refuse(&["STAGE"], "DESCRIBE TABLE .. TYPE")?;
            self.expect("COLUMNS")?;
        }
        Ok(Statement::Describe { kind, name })
    }

    fn use_object(&mut self) -> Result<Statement> {
        if self.sees_bare_name() {
            let name = self.name(ObjectType::Schema)?;
            let kind = if name.schema.is_some() { ObjectType::Schema } else { ObjectType::Database };
            return Ok(Statement::Use { kind, name });
        }
        let usable = [ObjectType::Database, ObjectType::Schema, ObjectType::Role, ObjectType::Warehouse];
        let kind = usable
            .into_iter()
            .find(|kind| self.eat(&kind.to_string()))
            .ok_or_else(|| self.other_kind("USE"))?;
        Ok(Statement::Use { kind, name: self.name(kind)? })
    }

    fn show(&mut self) -> Result<Statement> {
        if self.eat_storage() {
            return Ok(Statement::Maintain(self.show_storage()));
        }
        let terse = self.eat("TERSE");
        let subject = match self.eat_plural_kind() {
            Some(kind) => ShowSubject::Objects(kind),
            None if self.eat("PARAMETERS") => ShowSubject::Parameters,
            None if self.eat("USER FUNCTIONS") => ShowSubject::UserFunctions,
            None if self.eat("USER PROCEDURES") => ShowSubject::Objects(ObjectType::Procedure),
            None if self.eat("VARIABLES") => ShowSubject::Variables,
            None => {
                self.listing().or_else(|| self.sign_in_listing()).ok_or_else(|| self.other_kind("SHOW"))?
            }
        };
        let history = matches!(subject, ShowSubject::Objects(kind) if history::has_history(kind))
            && self.eat("HISTORY");
        let like = self.eat("LIKE").then(|| self.string()).transpose()?;
        let scope = self.eat_any(&["IN", "FOR"]).then(|| self.show_scope(subject)).transpose()?;
        let starts_with = self.eat("STARTS WITH").then(|| self.string()).transpose()?;
        let root_only = subject == ShowSubject::Objects(ObjectType::Task) && self.eat("ROOT ONLY");
        let limit = self.eat("LIMIT").then(|| self.count()).transpose()?;
        let from = (limit.is_some() && self.eat("FROM")).then(|| self.string()).transpose()?;
        self.refuse(&["WITH PRIVILEGES"], "SHOW")?;
        Ok(Statement::Show(Show {
            subject,
            terse,
            history,
            like,
            scope,
            starts_with,
            root_only,
            limit,
            from,
        }))
    }

    fn show_scope(&mut self, subject: ShowSubject) -> Result<ShowScope> {
        if let Some(scope) = self.narrow_scope(subject)? {
            return Ok(scope);
        }
        let named = |cursor: &mut Self, kind| {
            let absent = cursor.at_end()
                || cursor.sees("STARTS WITH")
                || cursor.sees("ROOT ONLY")
                || cursor.sees("LIMIT");
            (!absent).then(|| cursor.name(kind)).transpose()
        };
        Ok(if self.eat("ACCOUNT") {
            ShowScope::Account
        } else if self.eat("SESSION") {
            ShowScope::Session
        } else if self.eat("DATABASE") || subject == ShowSubject::Objects(ObjectType::Schema) {
            ShowScope::Database(named(self, ObjectType::Database)?.map(|database| database.name))
        } else if self.eat("SCHEMA") || subject != ShowSubject::Parameters {
            ShowScope::Schema(named(self, ObjectType::Schema)?)
        } else {
            return Err(self.other_kind("SHOW PARAMETERS IN"));
        })
    }
}
