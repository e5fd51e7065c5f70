//! Clustering keys and search optimization, in CREATE TABLE and ALTER TABLE.

use moulin_types::{Error, OptionValue, Options, Result};
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::{LayoutChange, PropertyChange, SearchTarget, TableAction};

/// The option under which a table's clustering key is handed over, as the text of its expressions.
pub const CLUSTER_BY: &str = "CLUSTER BY";

const OTHER_METHODS: [&str; 3] = ["SUBSTRING", "GEO", "FULL_TEXT"];

impl Cursor<'_> {
    /// Adds `CLUSTER BY (..)` to the options, if it comes next.
    pub(super) fn clustering_key(&mut self, options: &mut Options) -> Result<bool> {
        if !self.eat(CLUSTER_BY) {
            return Ok(false);
        }
        if self.peek(1) == &Token::LParen {
            self.eat("LINEAR");
        }
        let parts = self.parenthesized(|list| list.comma_separated(Self::expr_text))?;
        options.insert(CLUSTER_BY, OptionValue::Text(parts.join(", "))).map(|()| true)
    }

    /// What follows the name in ALTER TABLE, if it is about clustering or search optimization.
    pub(super) fn layout_action(&mut self) -> Result<Option<TableAction>> {
        let mut options = Options::default();
        Ok(Some(if self.clustering_key(&mut options)? {
            TableAction::Change(PropertyChange::Set(options))
        } else if self.eat("DROP CLUSTERING KEY") {
            TableAction::Change(PropertyChange::Unset(vec![CLUSTER_BY.to_owned()]))
        } else if self.eat("SUSPEND RECLUSTER") {
            TableAction::Layout(LayoutChange::SuspendRecluster)
        } else if self.eat("RESUME RECLUSTER") {
            TableAction::Layout(LayoutChange::ResumeRecluster)
        } else if self.eat("ADD SEARCH OPTIMIZATION") {
            TableAction::Layout(LayoutChange::AddSearch(self.search_targets(Self::search_method)?))
        } else if self.eat("DROP SEARCH OPTIMIZATION") {
            TableAction::Layout(LayoutChange::DropSearch(self.search_targets(Self::dropped_search)?))
        } else {
            return Ok(None);
        }))
    }

    fn search_targets(
        &mut self,
        item: fn(&mut Self) -> Result<Vec<SearchTarget>>,
    ) -> Result<Option<Vec<SearchTarget>>> {
        self.eat("ON").then(|| self.comma_separated(item).map(|items| items.concat())).transpose()
    }

    fn search_method(&mut self) -> Result<Vec<SearchTarget>> {
        self.refuse(&OTHER_METHODS, "search optimization")?;
        self.expect("EQUALITY")?;
        self.parenthesized(|list| match list.eat_token(Token::Mul) {
            true => Ok(vec![SearchTarget::AllColumns]),
            false => list.comma_separated(Self::searched_column),
        })
    }

    fn dropped_search(&mut self) -> Result<Vec<SearchTarget>> {
        match (self.peek(0), self.peek(1)) {
            (_, Token::LParen) => self.search_method(),
            (Token::Number(..), _) => Ok(vec![SearchTarget::Id(self.count()?)]),
            _ => Ok(vec![self.searched_column()?]),
        }
    }

    fn searched_column(&mut self) -> Result<SearchTarget> {
        let name = self.identifier()?;
        match self.peek(0) {
            Token::Colon | Token::LBracket => {
                Err(Error::unsupported("search optimization on a path in a column"))
            }
            _ => Ok(SearchTarget::Column(name)),
        }
    }
}
