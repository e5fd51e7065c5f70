//! Views, and other text that is stored in a schema and bound where it is used.

use moulin_sql::ast;
use moulin_types::{Error, ErrorCode, ObjectName, Result};

use super::{Binder, BoundQuery, Scope};
use crate::tree::Scalar;
use crate::{BindContext, Names, View};

impl Binder<'_> {
    /// Runs `bind` as if within the object `home`: names are looked for in its schema with its owner's
    /// rights, and the statement's CTEs and bind variables are out of sight.
    pub fn within<T>(
        &mut self,
        home: &ObjectName,
        owner: &str,
        bind: impl FnOnce(&mut Binder) -> Result<T>,
    ) -> Result<T> {
        let names = self.context.names;
        self.with_names(&*names.within(home, owner)?, bind)
    }

    pub(super) fn with_names<T>(
        &mut self,
        names: &dyn Names,
        bind: impl FnOnce(&mut Binder) -> Result<T>,
    ) -> Result<T> {
        self.with_context(&BindContext { names, binds: &[], ..self.context.clone() }, bind)
    }

    fn with_context<T>(
        &mut self,
        context: &BindContext,
        bind: impl FnOnce(&mut Binder) -> Result<T>,
    ) -> Result<T> {
        let outer = self.context;
        let formats = std::mem::replace(&mut self.typer.formats, context.formats.clone());
        let (ctes, fields) = (std::mem::take(&mut self.ctes), self.fields.take());
        let parameters = std::mem::take(&mut self.parameters);
        let in_column = self.in_column.take();
        let mut inner = Binder { context, ..std::mem::replace(self, Binder::new(outer)) };
        let result = bind(&mut inner);
        *self = Binder { context: outer, ctes, fields, parameters, in_column, ..inner };
        self.typer.formats = formats;
        result
    }

    /// Binds a DEFAULT or a virtual column. One role writes those and others run them, so they may not call what
    /// uses the rights of its caller.
    pub fn column_expr(&mut self, expr: &ast::Expr, scope: &Scope, place: &'static str) -> Result<Scalar> {
        let outer = self.in_column.replace(place);
        let value = self.row_expr(expr, scope, place);
        self.in_column = outer;
        value
    }

    pub(super) fn refuse_in_column(&self, function: &str) -> Result<()> {
        self.in_column.map_or(Ok(()), |place| Err(Error::unsupported(format!("{function} in {place}"))))
    }

    pub(super) fn view(&mut self, view: &View) -> Result<BoundQuery> {
        let View { id, name, owner, secure, columns, query, settings } = view;
        let shield = secure.then(|| self.shield_of(&name.name, owner)).transpose()?;
        let bind = |binder: &mut Self| {
            binder.within(name, owner, |binder| match settings.clone() {
                None => binder.query(query, None),
                Some((formats, nulls_are_least)) => {
                    let context = BindContext { formats, nulls_are_least, ..binder.context.clone() };
                    binder.with_context(&context, |binder| binder.query(query, None))
                }
            })
        };
        let bound = match &shield {
            Some(shield) => self.secretly(shield.conceals_errors, bind),
            None => bind(self),
        };
        let BoundQuery { relation, mut outputs } = bound.map_err(|error| match error.code() {
            ErrorCode::LimitExceeded => error,
            _ if error.is_transient() => error,
            _ => Error::compilation(
                ErrorCode::BrokenView,
                format!("Failure during expansion of view '{}': {error}", name.name),
            ),
        })?;
        if outputs.len() != columns.len() {
            let (declared, produced) = (columns.len(), outputs.len());
            let message = format!(
                "View definition for '{name}' declared {declared} column(s), but view query produces \
                 {produced} column(s)."
            );
            return Err(Error::compilation(ErrorCode::ViewColumnCount, message));
        }
        outputs.iter_mut().zip(columns).for_each(|(output, column)| output.name.clone_from(column));
        self.count_copy(relation.size())?;
        let (stored, outputs) = self.store(outputs);
        let relation = match shield {
            Some(shield) => self.shielded(relation.project(stored), shield),
            None => relation.project(stored),
        };
        self.protect(*id, BoundQuery { relation, outputs }, &Vec::from_iter(1..=columns.len() as u32))
    }
}
