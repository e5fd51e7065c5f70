//! What a statement is bound against: the names it may use and the session it runs in.

use std::sync::Arc;

use arrow::array::RecordBatch;
use moulin_sql::{StageLocation, ast};
use moulin_storage::layout::Layout;
use moulin_storage::{ObjectId, Sequence};
use moulin_types::{Error, ObjectName, Result, TextFormats, TypedValue};

use crate::bind::{Binder, Scope, SequenceName};
use crate::{
    Handler, PathFunction, Plan, Policy, Profile, Protection, QueryRuntime, RowSource, StoredRoutine, Table,
    TableRef,
};

/// The one place where a query's names are resolved.
pub trait Names: Send + Sync {
    /// Every table of one statement must come from the same catalog version.
    fn table(&self, table: &TableRef) -> Result<Table>;

    /// The names as the text of the object `home`, named in full, sees them, with the rights of the role
    /// `owner`. Fails if such texts nest too deep, as they do when one leads back to itself.
    fn within(&self, home: &ObjectName, owner: &str) -> Result<Box<dyn Names + '_>>;

    /// The policies on a table or view, if it has any.
    fn protection(&self, holder: ObjectId) -> Result<Option<Protection>>;

    /// A table's clustering key and the rest of its layout, if a scan may have a use for them.
    fn layout(&self, _table: ObjectId) -> Result<Option<(Option<String>, Layout)>> {
        Ok(None)
    }

    /// Like [`within`](Self::within), for the body of a policy on `holder`.
    fn within_policy(&self, policy: &Policy, holder: &ObjectName) -> Result<Box<dyn Names + '_>>;

    /// Whether the session is kept from the details of the policies and secure objects that this role owns.
    fn conceals(&self, owner: &str) -> Result<bool>;

    /// The value of the session's `$NAME`, or of a script's `:NAME`, `NAME` or `ROW.COLUMN`.
    fn variable(&self, name: &str) -> Result<Option<TypedValue>>;

    /// Every overload of a user-defined function.
    fn functions(&self, name: &ObjectName) -> Result<Vec<StoredRoutine>>;

    /// What runs a function whose body is not plain SQL.
    fn handler(&self, function: &StoredRoutine) -> Result<Handler>;

    /// Runs a query whose few rows decide what the statement means, as those of a dynamic PIVOT do.
    fn fetch(&self, plan: &mut dyn FnMut(&QueryRuntime) -> Result<Plan>) -> Result<Vec<RecordBatch>>;

    /// `None` if there is no such sequence.
    fn sequence(&self, name: &SequenceName) -> Result<Option<Arc<Sequence>>>;

    /// The rows of `TABLE(name(..))`, or `None` if there is no such function.
    fn table_function(&self, name: &ObjectName, arguments: &Arguments) -> Result<Option<Table>>;

    /// The value of a function that depends on the session or the catalog, such as `CURRENT_DATABASE()`,
    /// or `None` if there is no such function. `name` is upper-case.
    fn session_function(&self, name: &str, arguments: &Arguments) -> Result<Option<TypedValue>>;

    /// The session's active roles or else the invoker's role, with all that they inherit.
    fn roles(&self, _of_invoker: bool) -> Result<Vec<String>> {
        Err(Error::unsupported("a test of roles in this expression"))
    }

    /// `name(@stage, path, arguments)` for any path, or `None` if there is no such function.
    fn path_function(
        &self,
        name: &str,
        stage: &StageLocation,
        arguments: &Arguments,
    ) -> Result<Option<PathFunction>>;
}

/// The constant arguments of a table or session function.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    pub positional: Vec<TypedValue>,
    /// `NAME => value` pairs. Names are case-folded.
    pub named: Vec<(String, TypedValue)>,
}

impl Arguments {
    pub fn is_empty(&self) -> bool {
        self.positional.is_empty() && self.named.is_empty()
    }

    /// Gives each of `parameters` its argument, by position or by name, and refuses any that is left over.
    pub fn assign<const N: usize>(
        &self,
        function: &str,
        parameters: [&str; N],
    ) -> Result<[Option<&TypedValue>; N]> {
        if self.positional.len() > N {
            return Err(Error::invalid(format!(
                "too many arguments for function [{function}] expected {N}, got {}",
                self.positional.len()
            )));
        }
        let mut assigned = std::array::from_fn(|index| self.positional.get(index));
        for (name, value) in &self.named {
            let index = parameters.iter().position(|parameter| parameter == name);
            let index = index.ok_or_else(|| {
                Error::invalid(format!("invalid argument [{name}] for function [{function}]"))
            })?;
            if assigned[index].replace(value).is_some() {
                return Err(Error::invalid(format!(
                    "argument [{name}] of function [{function}] is given twice"
                )));
            }
        }
        Ok(assigned)
    }
}

#[derive(Clone)]
pub struct BindContext<'a> {
    pub names: &'a dyn Names,
    pub formats: Arc<TextFormats>,
    /// What `CURRENT_TIMESTAMP` returns throughout the statement.
    pub now: jiff::Timestamp,
    /// The values of `:1`, `:2` and so on.
    pub binds: &'a [TypedValue],
    /// NULL sorts below every value, unless an ordering says otherwise.
    pub nulls_are_least: bool,
    /// Where the statement's plans leave their figures.
    pub profile: Arc<Profile>,
}

impl BindContext<'_> {
    /// Evaluates an expression that reads no column, such as a column's DEFAULT.
    pub fn constant(&self, expr: &ast::Expr) -> Result<TypedValue> {
        Binder::new(self).constant(expr)
    }

    /// The full name of the user-defined function that a call of `name` means, if it means one.
    pub fn user_function(&self, name: &ObjectName) -> Result<Option<ObjectName>> {
        Ok(Binder::new(self).user_functions(name, false)?.pop().map(|function| function.name))
    }

    /// Fails unless a query could call the function.
    pub fn check_function(&self, function: &StoredRoutine) -> Result<()> {
        Binder::new(self).check_function(function)
    }

    /// Fails unless the expression can be a column's DEFAULT.
    pub fn check_default(&self, expr: &ast::Expr) -> Result<()> {
        Binder::new(self).column_expr(expr, &Scope::default(), "DEFAULT").map(drop)
    }

    /// Fails unless a query could compute every column of the source.
    pub fn check_source(&self, source: Arc<dyn RowSource>) -> Result<()> {
        Binder::new(self).open_table(Table::Source(source)).map(drop)
    }
}
