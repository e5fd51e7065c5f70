//! Lends a call's arguments to a definition in `moulin_kernels`, and makes a scalar of what that returns.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use moulin_kernels::{self as kernels, Arguments, Coercion, Collation, Source};
use moulin_types::{Error, Result, SqlType, Value};

use super::Call;
use super::transcript::record;
use crate::lower;
use crate::tree::{
    Aggregate, ColumnId, Draw, Fold, FoldRecipe, Forms, Kernel, Op, Recipe, Scalar, Transcript,
};
use crate::typing::Typer;

struct Lent<'a> {
    args: Vec<Scalar>,
    typer: &'a Typer,
}

impl Arguments for Lent<'_> {
    fn types(&self) -> Vec<SqlType> {
        self.args.iter().map(|arg| arg.sql_type).collect()
    }

    fn collation(&self, index: usize) -> Option<Collation> {
        self.args[index].collation.as_ref().map(|collated| collated.collation.clone())
    }

    fn coerce(&mut self, index: usize, coercion: Coercion) -> Result<()> {
        let arg = std::mem::replace(&mut self.args[index], Scalar::null(SqlType::Null));
        self.args[index] = match coercion {
            Coercion::Cast(to) => self.typer.cast(arg, to)?,
            Coercion::TryCast(to) => self.typer.cast_as(arg, to, moulin_types::cast::CastMode::Try)?,
            Coercion::Numeric => self.typer.numeric(arg).ok_or_else(|| Error::invalid("not a number"))?,
        };
        Ok(())
    }

    fn unify(&mut self, first: usize) -> Result<()> {
        let unified = self.typer.unify(self.args.split_off(first))?;
        self.args.extend(unified);
        Ok(())
    }

    fn constant(&self, index: usize) -> Option<Result<Value>> {
        self.args[index].is_constant().then(|| lower::constant(&self.args[index]))
    }

    fn draw(&mut self, seed: Option<u64>, source: Source) {
        self.args.push(Draw { source, occurrence: occurrence(seed) }.into_scalar());
    }
}

/// A column for a draw, from above those that the binder numbers. Equal seeds get the same.
fn occurrence(seed: Option<u64>) -> ColumnId {
    static UNSEEDED: AtomicU32 = AtomicU32::new(0);
    ColumnId(match seed {
        Some(seed) => 0b11 << 30 | (seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 34) as u32,
        None => 0b10 << 30 | UNSEEDED.fetch_add(1, Ordering::Relaxed) & (u32::MAX >> 2),
    })
}

impl Lent<'_> {
    /// With the arguments themselves, which hold every constant, this tells calls apart.
    fn label(&self, name: &str) -> String {
        let describe = |(index, arg): (usize, &Scalar)| match self.collation(index) {
            Some(collation) => format!("{} {}", arg.sql_type, collation.specification()),
            None => arg.sql_type.to_string(),
        };
        let types = self.args.iter().enumerate().map(describe).collect::<Vec<_>>().join(", ");
        let Typer { formats, statement_formats, .. } = self.typer;
        if Arc::ptr_eq(formats, statement_formats) || formats == statement_formats {
            format!("{name}<{types}>")
        } else {
            format!("{name}<{types}> {:x}", lower::formats_digest(formats))
        }
    }
}

impl Call<'_> {
    /// Looks at the constant arguments.
    pub(super) fn inspect<T>(&self, inspect: impl FnOnce(&mut kernels::Call) -> Result<T>) -> Result<T> {
        let mut lent = Lent { args: self.args.clone(), typer: self.typer };
        inspect(&mut kernels::Call::new(self.name, &self.typer.formats, &mut lent))
    }

    pub(super) fn kernel(
        self,
        define: &dyn Fn(&mut kernels::Call) -> Result<kernels::Kernel>,
        recipe: impl FnOnce(Transcript) -> Recipe,
    ) -> Result<Scalar> {
        let mut lent = Lent { args: self.args, typer: self.typer };
        let (defined, transcript) =
            record(self.name, &self.typer.formats, &mut lent, |mut call| define(&mut call))?;
        let kernel = Kernel {
            label: lent.label(self.name),
            forms: Forms::Either(defined.form),
            compute: defined.compute,
            recipe: Some(Arc::new(recipe(transcript))),
        };
        // A kernel learns its number of rows from an argument.
        if lent.args.is_empty() {
            lent.args.push(Scalar::boolean(true));
        }
        Ok(Scalar::new(Op::Kernel(kernel), lent.args, defined.result))
    }

    pub(super) fn fold(self, define: fn(&mut kernels::Call) -> Result<kernels::Fold>) -> Result<Scalar> {
        let Self { name, mut args, distinct, order, typer, .. } = self;
        if distinct && order.iter().any(|key| key.value != args[0]) {
            return Err(Error::invalid(format!(
                "With DISTINCT, {name} can be ordered only by its value: not a valid order by expression"
            )));
        }
        let mut keys = Vec::new();
        for key in order {
            keys.push(kernels::SortKey {
                argument: args.len(),
                ascending: key.ascending,
                nulls_first: key.nulls_first,
            });
            args.push(key.value);
        }
        let mut lent = Lent { args, typer };
        let (fold, transcript) = record(name, &typer.formats, &mut lent, |call| {
            define(&mut call.grouped(distinct, keys.clone()))
        })?;
        let directions: Vec<_> = keys.iter().map(|key| (key.ascending, key.nulls_first)).collect();
        let (label, sql_type) = (format!("{} {distinct} {directions:?}", lent.label(name)), fold.result);
        let recipe = Arc::new(FoldRecipe { transcript, distinct, order: keys });
        Ok(Scalar::new(
            Op::Aggregate { function: Aggregate::Fold(Fold { label, fold, recipe }), distinct: false },
            lent.args,
            sql_type,
        ))
    }
}
