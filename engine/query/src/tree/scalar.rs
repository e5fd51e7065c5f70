//! Typed expressions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::logical_expr::Operator;
use moulin_kernels::{Collation, ResultForm, Source};
use moulin_types::cast::CastMode;
use moulin_types::{Result, SqlType, TextFormats, Value};
use serde::{Deserialize, Serialize};

use super::{FoldRecipe, Recipe, Relation, Window};

/// Names one column within a statement, however far from its source it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ColumnId(pub u32);

/// For each semi-structured column of a source: the keys that are looked up in it, each with a column that
/// holds at least that member.
pub(crate) type Members = HashMap<ColumnId, BTreeMap<String, ColumnId>>;

/// Two equal scalars have the same value in every row.
#[derive(Clone, PartialEq)]
pub(crate) struct Scalar {
    pub op: Op,
    pub args: Vec<Scalar>,
    pub sql_type: SqlType,
    /// Only for a result's metadata. No rewrite relies on it.
    pub nullable: bool,
    /// What a VARCHAR compares, groups and sorts by.
    pub collation: Option<Arc<Collated>>,
    size: usize,
    depth: usize,
}

#[derive(PartialEq)]
pub(crate) struct Collated {
    pub collation: Collation,
    /// Whether COLLATE gave it, which outranks a column's.
    pub is_explicit: bool,
}

impl Collated {
    /// The first of those with the highest rank.
    pub fn strongest<'a>(all: impl Iterator<Item = &'a Option<Arc<Self>>>) -> Option<Arc<Self>> {
        all.flatten().min_by_key(|collated| !collated.is_explicit).cloned()
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum Op {
    Column(ColumnId),
    /// Its argument, or in its place this column of the [`Members`] or the
    /// [`StoredPaths`](super::StoredPaths) wherever that is in scope.
    Member(ColumnId),
    Literal(Value),
    Cast(CastMode, Arc<TextFormats>),
    /// Two NUMBERs of any scales, or two FLOATs.
    Arithmetic(Arithmetic),
    /// Two values of one type, apart from precision, scale and length.
    Compare(Operator),
    /// Whether the first argument equals any other, with operands as for `Compare`.
    InList,
    And,
    Or,
    Not,
    IsNull,
    /// Pairs of condition and result, then the result when no condition holds.
    Case,
    /// A text and a pattern whose escape character is the backslash.
    Like {
        ignore_case: bool,
    },
    Kernel(Kernel),
    /// Its argument, whose errors lose their messages.
    Concealed,
    NextValue(Draw),
    /// Ends up directly under a [`Relation::Aggregate`].
    Aggregate {
        function: Aggregate,
        distinct: bool,
    },
    /// Ends up directly under a [`Relation::Window`].
    Window(Rc<Window>),
    /// A bit for each argument, set where GROUP BY has left that key out. Grouping replaces it.
    Grouping,
    /// Becomes a join before its scalar is put into a relation.
    Subquery(Rc<Subquery>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Aggregate {
    /// Counts the rows in which no argument is NULL.
    Count,
    Sum,
    Min,
    Max,
    AnyValue,
    /// Any other, which deals with DISTINCT and WITHIN GROUP itself.
    Fold(Fold),
}

#[derive(Clone)]
pub(crate) struct Fold {
    /// Must tell apart any two that give different results for the same arrays.
    pub label: String,
    pub fold: moulin_kernels::Fold,
    pub recipe: Arc<FoldRecipe>,
}

/// One NEXTVAL or RANDOM of a statement, which gives each row a new value.
#[derive(Clone)]
pub(crate) struct Draw {
    pub source: Source,
    pub occurrence: ColumnId,
}

impl Draw {
    pub fn into_scalar(self) -> Scalar {
        Scalar::new(Op::NextValue(self), Vec::new(), SqlType::Number { precision: 19, scale: 0 })
    }
}

impl PartialEq for Draw {
    fn eq(&self, other: &Self) -> bool {
        self.occurrence == other.occurrence
    }
}

pub(crate) struct Subquery {
    pub relation: Relation,
    pub kind: SubqueryKind,
}

pub(crate) enum SubqueryKind {
    /// The value in the only row, or NULL without one.
    Value(Scalar),
    Exists,
    /// Whether, in any row, each of the scalar's arguments compares in this way with its counterpart.
    Any(Operator, Vec<Scalar>),
}

impl PartialEq for Subquery {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

type Compute = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;

/// A function from columns of one length to another. A row's result depends on that row alone.
#[derive(Clone)]
pub(crate) struct Kernel {
    /// Must tell apart any two kernels that give different results for the same arrays.
    pub label: String,
    pub forms: Forms,
    pub compute: Arc<Compute>,
    /// Without one, it runs only in this process.
    pub recipe: Option<Arc<Recipe>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Forms {
    /// Numbers and timestamps arrive wide. The result may be in either form.
    Wide,
    /// As `Wide`, but equal arguments may give different results, so every row gets a call of its own.
    Volatile,
    /// Arguments arrive in either form.
    Either(ResultForm),
    /// Arguments arrive in either form, and the result is the first of them: the kernel is a check.
    PassThrough,
}

impl Kernel {
    pub fn new(
        label: impl Into<String>,
        forms: Forms,
        compute: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self { label: label.into(), forms, compute: Arc::new(compute), recipe: None }
    }

    pub fn made_by(self, recipe: Recipe) -> Self {
        Self { recipe: Some(Arc::new(recipe)), ..self }
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.label == other.label
    }
}

impl Scalar {
    pub fn new(op: Op, args: Vec<Self>, sql_type: SqlType) -> Self {
        let size = 1 + args.iter().map(|arg| arg.size).sum::<usize>();
        let depth = 1 + args.iter().map(|arg| arg.depth).max().unwrap_or(0);
        let nullable = match &op {
            Op::Literal(value) => *value == Value::Null,
            Op::IsNull | Op::Aggregate { function: Aggregate::Count, .. } => false,
            _ => true,
        };
        // The other arguments of an aggregate are keys.
        let sources = match &op {
            _ if !matches!(sql_type, SqlType::Varchar { .. }) => &[],
            Op::Aggregate { .. } => &args[..args.len().min(1)],
            _ => &args[..],
        };
        let collation = Collated::strongest(sources.iter().map(|arg| &arg.collation));
        Self { op, args, sql_type, nullable, collation, size, depth }
    }

    pub fn column(id: ColumnId, sql_type: SqlType, nullable: bool) -> Self {
        Self { nullable, ..Self::new(Op::Column(id), Vec::new(), sql_type) }
    }

    /// Reads this value back from the column that it was put in.
    pub fn read_from(&self, id: ColumnId) -> Self {
        Self::column(id, self.sql_type, self.nullable).collated_as(self)
    }

    pub fn collated_as(self, other: &Self) -> Self {
        let is_text = matches!(self.sql_type, SqlType::Varchar { .. });
        Self { collation: other.collation.clone().filter(|_| is_text), ..self }
    }

    pub fn specification(&self) -> Option<&str> {
        self.collation.as_ref().map(|collated| collated.collation.specification())
    }

    pub fn literal(value: impl Into<Value>, sql_type: SqlType) -> Self {
        Self::new(Op::Literal(value.into()), Vec::new(), sql_type)
    }

    pub fn null(sql_type: SqlType) -> Self {
        Self::literal(Value::Null, sql_type)
    }

    pub fn boolean(value: bool) -> Self {
        Self::literal(value, SqlType::Boolean)
    }

    pub fn integer(value: i64) -> Self {
        let precision = moulin_types::decimal::digit_count(value.into());
        Self::literal(value, SqlType::Number { precision, scale: 0 })
    }

    pub fn text(value: &str) -> Self {
        let length = u32::try_from(value.chars().count()).unwrap_or(u32::MAX);
        Self::literal(value, SqlType::Varchar { length: length.max(1) })
    }

    pub fn predicate(op: Op, args: Vec<Self>) -> Self {
        Self::new(op, args, SqlType::Boolean)
    }

    /// Compares two values that already have one type.
    pub fn compare(self, operator: Operator, other: Self) -> Self {
        Self::predicate(Op::Compare(operator), vec![self, other])
    }

    pub fn all(conditions: Vec<Self>) -> Self {
        Self::connect(Op::And, conditions, true)
    }

    pub fn any(conditions: Vec<Self>) -> Self {
        Self::connect(Op::Or, conditions, false)
    }

    fn connect(op: Op, mut conditions: Vec<Self>, when_empty: bool) -> Self {
        match conditions.len() {
            0 => Self::boolean(when_empty),
            1 => conditions.remove(0),
            _ => Self::predicate(op, conditions),
        }
    }

    pub fn negate_if(self, negated: bool) -> Self {
        if negated { Self::predicate(Op::Not, vec![self]) } else { self }
    }

    pub fn test_null(self) -> Self {
        Self::predicate(Op::IsNull, vec![self])
    }

    /// Chooses between two values that already have one type.
    pub fn choose(condition: Self, then: Self, otherwise: Self) -> Self {
        let sql_type = then.sql_type;
        Self::new(Op::Case, vec![condition, then, otherwise], sql_type)
    }

    pub fn count(args: Vec<Self>, distinct: bool) -> Self {
        let sql_type = SqlType::Number { precision: 18, scale: 0 };
        Self::new(Op::Aggregate { function: Aggregate::Count, distinct }, args, sql_type)
    }

    /// An aggregate whose result is one of the values.
    pub fn pick(self, function: Aggregate) -> Self {
        let sql_type = self.sql_type;
        Self::new(Op::Aggregate { function, distinct: false }, vec![self], sql_type)
    }

    pub fn as_column(&self) -> Option<ColumnId> {
        if let Op::Column(id) = self.op { Some(id) } else { None }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let Op::Literal(value) = &self.op { Some(value) } else { None }
    }

    /// How many nodes the tree has.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn contains(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.contains(test))
    }

    pub fn has_aggregate(&self) -> bool {
        self.contains(&|node| matches!(node.op, Op::Aggregate { .. } | Op::Grouping))
    }

    pub fn has_window(&self) -> bool {
        self.contains(&|node| matches!(node.op, Op::Window(_)))
    }

    /// Reads an aggregate back after an outer join, which gives NULL for a group that has no rows.
    pub fn read_or_of_no_rows(&self, id: ColumnId) -> Self {
        let value = Self::column(id, self.sql_type, true);
        match self.of_no_rows() {
            Some(of_no_rows) => Self::choose(value.clone().test_null(), of_no_rows, value),
            None => value,
        }
    }

    pub fn has_subquery(&self) -> bool {
        self.contains(&|node| matches!(node.op, Op::Subquery(_)))
    }

    /// What an aggregate gives for no rows, unless that is NULL.
    pub fn of_no_rows(&self) -> Option<Self> {
        let value = match &self.op {
            Op::Aggregate { function: Aggregate::Count, .. } => Value::Number(0),
            Op::Aggregate { function: Aggregate::Fold(fold), .. } => fold.fold.of_no_rows().ok()?,
            _ => Value::Null,
        };
        (value != Value::Null).then(|| Self::literal(value, self.sql_type))
    }

    pub fn is_constant(&self) -> bool {
        self.reads_no_row() && !self.is_volatile()
    }

    /// Whether evaluating it twice for a row can give two values.
    pub fn is_volatile(&self) -> bool {
        self.contains(&|node| {
            matches!(node.op, Op::NextValue(_) | Op::Kernel(Kernel { forms: Forms::Volatile, .. }))
        })
    }

    /// Whether it can be evaluated by itself, though perhaps to a new value each time.
    pub fn reads_no_row(&self) -> bool {
        !self.contains(&|node| {
            matches!(
                node.op,
                Op::Column(_) | Op::Aggregate { .. } | Op::Window(_) | Op::Grouping | Op::Subquery(_)
            )
        })
    }

    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        self.args.iter().for_each(|arg| arg.visit(visitor));
    }

    /// The columns that this reads, including those that its subqueries read from outside themselves.
    pub fn columns(&self) -> HashSet<ColumnId> {
        let mut columns = HashSet::new();
        self.visit(&mut |node| match &node.op {
            Op::Column(id) => drop(columns.insert(*id)),
            Op::Subquery(subquery) => columns.extend(subquery.relation.outer_columns()),
            _ => {}
        });
        columns
    }

    pub fn map_args(self, map: impl FnMut(Self) -> Result<Self>) -> Result<Self> {
        let args = self.args.into_iter().map(map).collect::<Result<_>>()?;
        Ok(Self {
            nullable: self.nullable,
            collation: self.collation,
            ..Self::new(self.op, args, self.sql_type)
        })
    }

    /// The operands of nested ANDs.
    pub fn into_conjuncts(self) -> Vec<Self> {
        match self.op {
            Op::And => self.args.into_iter().flat_map(Self::into_conjuncts).collect(),
            _ => vec![self],
        }
    }
}
