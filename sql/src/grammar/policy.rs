//! Masking and row access policies, and the clauses that attach them.

use moulin_types::{Error, ObjectName, Options, Result};
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::policy::*;
use crate::statement::*;

impl Cursor<'_> {
    /// What follows the name in CREATE.
    pub(super) fn policy_definition(&mut self, kind: PolicyKind, options: &mut Options) -> Result<Policy> {
        self.expect("AS")?;
        let parameter = |item: &mut Self| Ok((item.identifier()?, item.data_type()?));
        let parameters = self.parenthesized(|list| list.comma_separated(parameter))?;
        self.expect("RETURNS")?;
        let (returns, body) = (self.data_type()?, self.policy_body()?);
        self.create_options(kind.into(), options)?;
        let exempts_others =
            kind == PolicyKind::Masking && options.take_bool("EXEMPT_OTHER_POLICIES")?.unwrap_or(false);
        Ok(Policy { kind, parameters, returns, body, exempts_others })
    }

    fn policy_body(&mut self) -> Result<String> {
        self.expect_token(Token::Arrow)?;
        self.expr_text()
    }

    /// What follows the name in ALTER, if it is a policy's body or the policies of a table or view.
    pub(super) fn policy_action(&mut self, kind: ObjectType) -> Result<Option<PolicyAction>> {
        Ok(Some(match kind {
            ObjectType::MaskingPolicy | ObjectType::RowAccessPolicy if self.eat("SET BODY") => {
                PolicyAction::SetBody(self.policy_body()?)
            }
            _ if !takes_policies(kind) => return Ok(None),
            _ if self.sees_mask_change() => {
                self.advance();
                PolicyAction::Apply(self.optionally_parenthesized(Self::mask_change)?)
            }
            _ if ["ADD", "DROP", "DROP ALL"].iter().any(|verb| self.sees(&format!("{verb} ROW ACCESS"))) => {
                PolicyAction::Apply(self.comma_separated(Self::row_policy_change)?)
            }
            _ => return Ok(None),
        }))
    }

    /// `MODIFY [(] [COLUMN] name [UN]SET MASKING`
    fn sees_mask_change(&self) -> bool {
        let is = |ahead, word: &str| self.word(ahead).is_some_and(|seen| seen.eq_ignore_ascii_case(word));
        let item = 1 + usize::from(self.peek(1) == &Token::LParen);
        let verb = item + 1 + usize::from(is(item, "COLUMN"));
        (is(0, "ALTER") || is(0, "MODIFY"))
            && (is(verb, "SET") || is(verb, "UNSET"))
            && is(verb + 1, "MASKING")
    }

    fn mask_change(&mut self) -> Result<PolicyChange> {
        self.eat_any(&["ALTER", "MODIFY"]);
        self.eat("COLUMN");
        let column = self.identifier()?;
        if self.eat("UNSET MASKING POLICY") {
            return Ok(PolicyChange::UnsetMask { column });
        }
        self.expect("SET MASKING POLICY")?;
        let (policy, columns) = self.mask_of(&column)?;
        Ok(PolicyChange::SetMask { policy, columns, force: self.eat("FORCE") })
    }

    fn mask_of(&mut self, column: &str) -> Result<(ObjectName, Vec<String>)> {
        let policy = self.name(ObjectType::MaskingPolicy)?;
        let columns = if self.eat("USING") { self.column_list()? } else { vec![column.to_owned()] };
        if columns[0] != column {
            return Err(Error::invalid(format!("USING must list the masked column, {column}, first.")));
        }
        Ok((policy, columns))
    }

    fn row_policy_change(&mut self) -> Result<PolicyChange> {
        if self.eat("DROP ALL ROW ACCESS POLICIES") {
            Ok(PolicyChange::DropRowPolicy(None))
        } else if self.eat("DROP ROW ACCESS POLICY") {
            Ok(PolicyChange::DropRowPolicy(Some(self.name(ObjectType::RowAccessPolicy)?)))
        } else {
            self.expect("ADD ROW ACCESS POLICY")?;
            self.row_policy()
        }
    }

    fn row_policy(&mut self) -> Result<PolicyChange> {
        let policy = self.name(ObjectType::RowAccessPolicy)?;
        self.expect("ON")?;
        Ok(PolicyChange::AddRowPolicy { policy, columns: self.column_list()? })
    }

    pub(super) fn sees_mask_clause(&self) -> bool {
        self.sees("MASKING POLICY") || self.sees("WITH MASKING POLICY")
    }

    /// Takes `[WITH] MASKING POLICY ..` in a column's definition, if that comes next.
    pub(super) fn mask_clause(&mut self, column: &str) -> Result<bool> {
        let is_there = self.eat_any(&["MASKING POLICY", "WITH MASKING POLICY"]);
        if is_there {
            let (policy, columns) = self.mask_of(column)?;
            self.policies.push(PolicyChange::SetMask { policy, columns, force: false });
        }
        Ok(is_there)
    }

    /// Takes `[WITH] ROW ACCESS POLICY ..` among the options of CREATE, if that comes next.
    pub(super) fn row_policy_clause(&mut self, kind: ObjectType) -> Result<bool> {
        let is_there = takes_policies(kind) && self.eat_any(&["ROW ACCESS POLICY", "WITH ROW ACCESS POLICY"]);
        if is_there {
            let change = self.row_policy()?;
            self.policies.push(change);
        }
        Ok(is_there)
    }
}

fn takes_policies(kind: ObjectType) -> bool {
    matches!(kind, ObjectType::Table | ObjectType::ExternalTable | ObjectType::View) || kind.is_derived()
}
