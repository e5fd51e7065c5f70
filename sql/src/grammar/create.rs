//! CREATE, for every kind of object.

use moulin_types::{Error, OptionValue, Options, Result};
use sqlparser::tokenizer::Token;

use super::access::COPY_GRANTS;
use crate::PolicyKind;
use crate::cursor::Cursor;
use crate::statement::*;

const LIFETIMES: [(&str, Lifetime); 9] = [
    ("TRANSIENT", Lifetime::Transient),
    ("TEMPORARY", Lifetime::Temporary),
    ("TEMP", Lifetime::Temporary),
    ("VOLATILE", Lifetime::Temporary),
    ("LOCAL TEMPORARY", Lifetime::Temporary),
    ("LOCAL TEMP", Lifetime::Temporary),
    ("GLOBAL TEMPORARY", Lifetime::Temporary),
    ("GLOBAL TEMP", Lifetime::Temporary),
    // Snowpark's word for its own temporary objects.
    ("SCOPED TEMPORARY", Lifetime::Temporary),
];

const OTHER_CLAUSES: &[&str] = &[
    "FROM SHARE",
    "ROW ACCESS POLICY",
    "TAG",
    "WITH AGGREGATION POLICY",
    "WITH ROW ACCESS POLICY",
    "WITH TAG",
];

impl Cursor<'_> {
    pub(super) fn create(&mut self) -> Result<Create> {
        let start = self.index() - 1;
        let or_alter = self.eat("OR ALTER");
        let or_replace = !or_alter && self.eat("OR REPLACE");
        let secure = self.eat("SECURE");
        let lifetime = self.eat_one_of(&LIFETIMES).unwrap_or(Lifetime::Permanent);
        let recursive = self.eat("RECURSIVE");
        let kind = self.kind("CREATE")?;
        let may_be_secure = kind == ObjectType::MaterializedView && !recursive;
        if (secure || recursive) && kind != ObjectType::View && !may_be_secure {
            return Err(Error::unsupported(format!(
                "{} {kind}",
                if secure { "SECURE" } else { "RECURSIVE" }
            )));
        }
        let allowed = match lifetime {
            Lifetime::Permanent => true,
            Lifetime::Transient => {
                matches!(
                    kind,
                    ObjectType::Database | ObjectType::Schema | ObjectType::Table | ObjectType::DynamicTable
                )
            }
            Lifetime::Temporary => {
                matches!(
                    kind,
                    ObjectType::Table | ObjectType::View | ObjectType::Stage | ObjectType::FileFormat
                )
            }
        };
        if !allowed {
            return Err(Error::invalid(format!(
                "A {kind} cannot be {}.",
                format!("{lifetime:?}").to_uppercase()
            )));
        }
        if or_alter
            && !matches!(
                kind,
                ObjectType::Table
                    | ObjectType::View
                    | ObjectType::Task
                    | ObjectType::Alert
                    | ObjectType::MaskingPolicy
                    | ObjectType::RowAccessPolicy
            )
        {
            return Err(Error::unsupported(format!("CREATE OR ALTER {kind}")));
        }
        let mode = match (or_replace, !or_alter && self.eat("IF NOT EXISTS")) {
            _ if or_alter => CreateMode::OrAlter,
            (false, false) => CreateMode::New,
            (true, false) => CreateMode::OrReplace,
            (false, true) => CreateMode::IfNotExists,
            (true, true) => {
                return Err(Error::invalid("Options IF NOT EXISTS and OR REPLACE are incompatible."));
            }
        };
        let name = self.name(kind)?;
        let mut options = Options::default();
        let mut sequence = SequenceSettings::default();
        if kind == ObjectType::Sequence {
            self.eat("WITH");
            sequence = self.sequence_settings()?;
        }
        if kind != ObjectType::ExternalTable {
            self.create_options(kind, &mut options)?;
        }
        let definition = match kind {
            _ if !or_alter && self.eat("CLONE") => {
                Definition::Clone(self.clone_definition(kind, &mut options)?)
            }
            ObjectType::Stream => Definition::Stream(self.stream_definition(&mut options)?),
            ObjectType::Database => Definition::Database,
            ObjectType::Schema => Definition::Schema,
            ObjectType::Table => Definition::Table(self.table_definition(&mut options)?),
            ObjectType::ExternalTable => {
                Definition::ExternalTable(Box::new(self.external_table(&mut options)?))
            }
            ObjectType::View => {
                Definition::View(self.view_definition(start, secure, recursive, &mut options)?)
            }
            ObjectType::DynamicTable | ObjectType::MaterializedView => {
                Definition::Derived(self.derived_definition(kind, start, secure, &mut options)?)
            }
            ObjectType::MaskingPolicy => {
                Definition::Policy(self.policy_definition(PolicyKind::Masking, &mut options)?)
            }
            ObjectType::RowAccessPolicy => {
                Definition::Policy(self.policy_definition(PolicyKind::RowAccess, &mut options)?)
            }
            ObjectType::Stage => Definition::Stage,
            ObjectType::FileFormat => Definition::FileFormat,
            ObjectType::Pipe => Definition::Pipe(self.pipe_definition()?),
            ObjectType::Sequence => Definition::Sequence(sequence),
            ObjectType::Task => Definition::Task(self.task_definition(&mut options)?),
            ObjectType::Alert => Definition::Alert(self.alert_definition()?),
            ObjectType::User => Definition::User,
            ObjectType::NetworkPolicy => Definition::NetworkPolicy,
            ObjectType::Role => Definition::Role,
            ObjectType::Warehouse => Definition::Warehouse,
            ObjectType::ResourceMonitor => {
                self.monitor_triggers(&mut options).map(|()| Definition::ResourceMonitor)?
            }
            ObjectType::Integration(Some(of_type)) => Definition::Integration(of_type),
            ObjectType::Integration(None) | ObjectType::Function | ObjectType::Procedure => {
                return Err(Error::unsupported(format!("CREATE {kind}")));
            }
        };
        let policies = std::mem::take(&mut self.policies);
        if or_alter && !policies.is_empty() {
            return Err(Error::unsupported(format!("a policy in CREATE OR ALTER {kind}")));
        }
        let copy_grants = options.take(COPY_GRANTS).is_some();
        Ok(Create {
            copy_grants,
            name,
            mode,
            lifetime,
            definition,
            policies,
            comment: options.take_text("COMMENT")?,
            options,
        })
    }

    pub(super) fn create_options(&mut self, kind: ObjectType, options: &mut Options) -> Result<()> {
        if self.peek(2) == &Token::Eq {
            self.eat("WITH");
        }
        self.more_options(options, Token::Eq)?;
        while self.access_clause(kind, options)?
            || ((kind == ObjectType::Table || kind.is_derived()) && self.clustering_key(options)?)
            || self.row_policy_clause(kind)?
        {
            self.more_options(options, Token::Eq)?;
        }
        // COMMENT alone may do without its equals sign.
        if self.eat("COMMENT") {
            options.insert("COMMENT", OptionValue::Text(self.string()?))?;
            self.more_options(options, Token::Eq)?;
        }
        if self.row_policy_clause(kind)? {
            self.more_options(options, Token::Eq)?;
        }
        self.refuse(OTHER_CLAUSES, &format!("CREATE {kind}"))
    }

    fn pipe_definition(&mut self) -> Result<PipeDefinition> {
        let copy = |cursor: &mut Self| {
            let start = cursor.index();
            cursor.expect("COPY")?;
            let copy = Box::new(cursor.copy_into()?);
            Ok(PipeDefinition { copy, text: cursor.text_since(start).to_owned() })
        };
        self.expect("AS")?;
        if self.peek(0) == &Token::LParen { self.parenthesized(copy) } else { copy(self) }
    }
}
