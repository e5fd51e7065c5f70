//! Lowers relational operators.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::{Column, JoinType, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::functions_table::generate_series::{GenSeriesArgs, GenerateSeriesTable};
use datafusion::logical_expr::{
    Aggregate, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Projection, Sort, Union, ident, lit,
};
use moulin_storage::{Store, TableSnapshot};
use moulin_types::{Form, Result, Rows, SqlType};

use super::aggregate::Aggregator;
use super::scalar::{Columns, connect, lower, lower_all};
use super::value::{Lowered, Range};
use super::{key, layout};
use crate::barrier::Barrier;
use crate::bind::TableShortcuts;
use crate::error::from_datafusion;
use crate::operator::TimeLimit;
use crate::scan::{SourceScan, TableScan};
use crate::tree::{self, ColumnId, JoinKind, Members, Op, Relation, Scalar, StoredPaths};
use crate::{ColumnRead, RowSource};

/// No query lives to read this many rows, so it bounds a join whose inputs' product is larger.
pub(super) const ROWS_MAX: i128 = 999_999_999_999_999_999;

/// The plan that gives `outputs` for each row of `relation`.
pub(crate) fn lower_query(
    store: &Arc<Store>,
    relation: &Relation,
    outputs: &[Scalar],
    (members, paths, shortcuts): (&Members, &StoredPaths, &TableShortcuts),
    use_statistics: bool,
) -> Result<LogicalPlan> {
    let mut read = outputs.iter().flat_map(Scalar::columns).collect();
    relation.note_reads(&mut read);
    let lowering = Lowering {
        store,
        members,
        paths,
        shortcuts,
        use_statistics,
        names: Cell::new(0),
        read,
        scanned: RefCell::default(),
        shared: RefCell::default(),
        round: RefCell::default(),
    };
    let input = lowering.relation(relation)?;
    let outputs = lower_all(outputs, &input.columns)?;
    Ok(lowering.project(input.plan, outputs)?.0)
}

pub(super) struct Lowering<'a> {
    store: &'a Arc<Store>,
    members: &'a Members,
    paths: &'a StoredPaths,
    shortcuts: &'a TableShortcuts,
    use_statistics: bool,
    /// Every table and computed column gets a name of its own, so DataFusion never resolves one.
    names: Cell<usize>,
    /// The names of the columns that have been scanned so far.
    scanned: RefCell<HashSet<String>>,
    /// The columns that anything reads.
    pub read: HashSet<ColumnId>,
    pub shared: RefCell<HashMap<*const Relation, Node>>,
    /// The name and columns of the recursion whose second arm is being lowered.
    pub round: RefCell<Option<(String, SchemaRef)>>,
}

#[derive(Clone)]
pub(super) struct Node {
    pub plan: LogicalPlan,
    pub columns: Columns,
    /// The plan gives at most this many rows.
    pub rows: i128,
}

/// The named expressions of one operator.
pub(super) struct Outputs<'a> {
    names: &'a Cell<usize>,
    pub exprs: Vec<Expr>,
}

impl Outputs<'_> {
    /// Returns the column that holds `expr` above the operator.
    pub fn add(&mut self, expr: Expr) -> Expr {
        let name = fresh_name(self.names);
        self.exprs.push(expr.alias(&name));
        ident(name)
    }

    /// The name of a column that holds `expr`, which is added unless it is there.
    pub fn name_of(&mut self, expr: Expr) -> String {
        let known = self.exprs.iter().find_map(|known| match known {
            Expr::Alias(alias) if *alias.expr == expr => Some(alias.name.clone()),
            _ => None,
        });
        known.unwrap_or_else(|| {
            let name = fresh_name(self.names);
            self.exprs.push(expr.alias(&name));
            name
        })
    }

    pub fn project(self, input: LogicalPlan) -> Result<LogicalPlan> {
        Projection::try_new(self.exprs, Arc::new(input)).map(LogicalPlan::Projection).map_err(from_datafusion)
    }
}

fn fresh_name(names: &Cell<usize>) -> String {
    format!("c{}", names.replace(names.get() + 1))
}

impl Lowering<'_> {
    pub fn fresh_name(&self) -> String {
        fresh_name(&self.names)
    }

    pub fn outputs(&self) -> Outputs<'_> {
        Outputs { names: &self.names, exprs: Vec::new() }
    }

    pub fn relation(&self, relation: &Relation) -> Result<Node> {
        match relation {
            Relation::Unit => {
                let plan = LogicalPlanBuilder::empty(true).build().map_err(from_datafusion)?;
                Ok(Node { plan, columns: Columns::new(), rows: 1 })
            }
            Relation::Table { snapshot, columns } => self.table(snapshot, columns),
            Relation::Rows { batch, columns } => self.rows(batch, columns),
            Relation::Source { source, columns } => self.source(source, columns),
            Relation::Sequence { rows, column, time_limit } => {
                let rows = self.sequence(*rows, *column)?;
                match time_limit {
                    Some(limit) => self.operator(rows, TimeLimit(*limit), Vec::new(), Vec::new()),
                    None => Ok(rows),
                }
            }
            Relation::Recursive { arms, columns } => self.recursive(arms, columns),
            Relation::PreviousRound { columns } => self.previous_round(columns),
            Relation::Shared(input) => self.shared(input),
            Relation::Barrier { input, shield } => {
                let input = self.relation(input)?;
                let read = sorted(input.columns).into_iter().filter(|(id, _)| self.read.contains(id));
                let input = self.node(input.plan, read, input.rows)?;
                Ok(Node { plan: Barrier::around(input.plan, shield.clone()), ..input })
            }
            Relation::Window { input, columns } => self.window(self.relation(input)?, columns),
            Relation::Number { input, column, seed } => self.number(self.relation(input)?, *column, *seed),
            Relation::Flatten { input, value, options, columns } => {
                self.flatten(self.relation(input)?, value, options, columns)
            }
            Relation::Keep { input, columns } => {
                let mut input = self.relation(input)?;
                input.columns.retain(|id, _| columns.contains(id));
                Ok(input)
            }
            Relation::Extend { input, columns } => {
                let mut input =
                    self.with_draws(self.relation(input)?, columns.iter().map(|(_, value)| value))?;
                let values = lower_all(columns.iter().map(|(_, value)| value), &input.columns)?;
                input.columns.extend(columns.iter().map(|(id, _)| *id).zip(values));
                self.node(input.plan, sorted(input.columns), input.rows)
            }
            Relation::Project { input, columns } => {
                let input = self.with_draws(self.relation(input)?, columns.iter().map(|(_, value)| value))?;
                let values = lower_all(columns.iter().map(|(_, value)| value), &input.columns)?;
                let ids = columns.iter().map(|(id, _)| *id);
                // A column that passes through takes its members along.
                let members = ids.clone().flat_map(|id| self.members_of(id));
                let paths = ids.clone().flat_map(|id| self.paths.of(id).into_values());
                let members = members.map(|(_, id)| *id).chain(paths);
                let members = members.filter_map(|id| Some((id, input.columns.get(&id)?.clone())));
                self.node(input.plan, ids.zip(values).chain(members), input.rows)
            }
            Relation::Filter { input, predicate } => {
                let input = self.with_draws(self.relation(input)?, [predicate])?;
                let filter = Filter::try_new(lower(predicate, &input.columns)?.expr, Arc::new(input.plan));
                Ok(Node { plan: LogicalPlan::Filter(filter.map_err(from_datafusion)?), ..input })
            }
            Relation::Join { kind, left, right, on } => {
                self.join(*kind, self.relation(left)?, self.relation(right)?, on)
            }
            Relation::Aggregate { input, keys, aggregates } => {
                let values = keys.iter().chain(aggregates).map(|(_, value)| value);
                self.aggregate(self.with_draws(self.relation(input)?, values)?, keys, aggregates)
            }
            Relation::UnionAll { inputs, columns } => self.union_all(inputs, columns),
            Relation::Sort { input, keys } => {
                let input = self.relation(input)?;
                let sort_key = |sort: &tree::SortKey| {
                    Ok(key::of(lower(&sort.value, &input.columns)?).sort(sort.ascending, sort.nulls_first))
                };
                let expr = keys.iter().map(sort_key).collect::<Result<_>>()?;
                Ok(Node {
                    plan: LogicalPlan::Sort(Sort { expr, input: Arc::new(input.plan), fetch: None }),
                    ..input
                })
            }
            Relation::Limit { input, skip, fetch } => {
                let input = self.relation(input)?;
                // DataFusion adds the two counts, and sizes buffers by them.
                let count = |rows: i64| i128::from(rows).min(input.rows) as usize;
                let plan = LogicalPlanBuilder::new(input.plan).limit(count(*skip), fetch.map(count));
                let plan = plan.and_then(LogicalPlanBuilder::build);
                Ok(Node { plan: plan.map_err(from_datafusion)?, ..input })
            }
        }
    }

    /// Gives each NEXTVAL in `values` a column, since an alias may have copied it to several places.
    pub fn with_draws<'v>(&self, input: Node, values: impl IntoIterator<Item = &'v Scalar>) -> Result<Node> {
        let mut draws = HashMap::new();
        for value in values {
            value.visit(&mut |node| {
                if let Op::NextValue(draw) = &node.op
                    && !input.columns.contains_key(&draw.occurrence)
                {
                    draws.insert(draw.occurrence, node);
                }
            });
        }
        if draws.is_empty() {
            return Ok(input);
        }
        let mut columns = input.columns;
        for (id, draw) in draws {
            columns.insert(id, lower(draw, &Columns::new())?);
        }
        self.node(input.plan, sorted(columns), input.rows)
    }

    /// Computes `values`, and returns them as the columns that then hold them.
    fn project(&self, input: LogicalPlan, values: Vec<Lowered>) -> Result<(LogicalPlan, Vec<Lowered>)> {
        let mut outputs = self.outputs();
        let columns =
            values.into_iter().map(|value| Lowered { expr: outputs.add(value.expr), ..value }).collect();
        Ok((outputs.project(input)?, columns))
    }

    pub fn node(
        &self,
        input: LogicalPlan,
        columns: impl IntoIterator<Item = (ColumnId, Lowered)>,
        rows: i128,
    ) -> Result<Node> {
        let (ids, values): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let (plan, values) = self.project(input, values)?;
        Ok(Node { plan, columns: ids.into_iter().zip(values).collect(), rows })
    }

    /// A scan, and its columns in order.
    fn scan(&self, provider: impl TableProvider + 'static) -> Result<(LogicalPlan, Vec<Expr>)> {
        self.scan_as(self.fresh_name(), provider)
    }

    pub fn scan_as(
        &self,
        name: String,
        provider: impl TableProvider + 'static,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let name = TableReference::bare(name);
        let plan = LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(provider)), None);
        let plan = plan.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?;
        // DataFusion moves a filter down to the first column of its name, whichever table that is in.
        let columns = plan.schema().columns();
        let is_own = |name: &str| {
            name == "mark" || name.strip_prefix('c').is_some_and(|rest| rest.parse::<usize>().is_ok())
        };
        let mut scanned = self.scanned.borrow_mut();
        if columns.iter().all(|column| !is_own(&column.name) && scanned.insert(column.name.clone())) {
            return Ok((plan, columns.into_iter().map(Expr::Column).collect()));
        }
        let mut renamed = self.outputs();
        let columns = columns.into_iter().map(|column| renamed.add(Expr::Column(column))).collect();
        Ok((renamed.project(plan)?, columns))
    }

    fn table(&self, snapshot: &TableSnapshot, ids: &[ColumnId]) -> Result<Node> {
        let paths = ids.iter().enumerate().flat_map(|(place, &column)| {
            self.paths.of(column).into_iter().map(move |(path, id)| ((place, path), id))
        });
        let (parts, part_ids): (_, Vec<_>) = paths.unzip();
        let mut scan = TableScan::new(Arc::clone(self.store), snapshot.clone(), parts);
        let facts: Vec<_> = (0..ids.len()).map(|index| scan.column_facts(index)).collect();
        let columns_of = |mut exprs: Vec<Expr>| -> Columns {
            let parts = exprs.split_off(exprs.len() - part_ids.len()).into_iter();
            let parts = part_ids
                .iter()
                .copied()
                .zip(parts.map(|expr| Lowered::new(expr, SqlType::Variant, Form::Narrow)));
            let values =
                exprs.into_iter().zip(&snapshot.schema.columns).zip(&facts).map(|((expr, column), facts)| {
                    let value = Lowered::new(expr, column.sql_type, facts.form);
                    if !self.use_statistics {
                        return if column.sql_type.safe_form() == Form::Wide { value.widen() } else { value };
                    }
                    Lowered {
                        range: facts.range.map_or(value.range, |(min, max)| Range { min, max }),
                        ..value
                    }
                });
            ids.iter().copied().zip(values).chain(parts).collect()
        };
        if let Some(bound) = ids.first().and_then(|first| self.shortcuts.get(first)) {
            let fields = scan.schema().fields().iter().map(|field| ident(field.name())).collect();
            scan.shortcuts = layout::shortcuts(bound, &columns_of(fields)).ok();
        }
        let rows = scan.row_count().into();
        let (plan, exprs) = self.scan(scan)?;
        Ok(Node { plan, columns: columns_of(exprs), rows })
    }

    fn rows(&self, batch: &RecordBatch, columns: &[(ColumnId, SqlType)]) -> Result<Node> {
        let names: Vec<_> = columns.iter().map(|_| fresh_name(&self.names)).collect();
        let arrays = batch.columns().iter().map(|array| match array.data_type() {
            DataType::Null => arrow::array::new_null_array(&DataType::Boolean, array.len()),
            _ => Arc::clone(array),
        });
        let batch = Rows::batch_of(names.iter().map(String::as_str), arrays.collect(), batch.num_rows())?;
        let table = MemTable::try_new(batch.schema(), vec![vec![batch.clone()]]).map_err(from_datafusion)?;
        let (plan, exprs) = self.scan(table)?;
        let columns = columns.iter().zip(exprs).zip(batch.columns());
        let columns = columns.map(|((&(id, sql_type), expr), array)| {
            (id, Lowered::new(expr, sql_type, Form::of(array.data_type())))
        });
        Ok(Node { plan, columns: columns.collect(), rows: batch.num_rows() as i128 })
    }

    fn source(&self, source: &Arc<dyn RowSource>, columns: &[(ColumnId, usize)]) -> Result<Node> {
        let (mut ids, mut reads) = (Vec::new(), Vec::new());
        for &(id, column) in columns {
            let members = self.members_of(id).map(|(key, id)| (*id, Some(key.clone())));
            for (id, member) in std::iter::once((id, None)).chain(members) {
                ids.push((id, source.columns()[column].sql_type));
                reads.push(ColumnRead { column, member });
            }
        }
        let (plan, exprs) = self.scan(SourceScan::new(Arc::clone(source), reads))?;
        let column = |((id, sql_type), expr): ((_, SqlType), _)| {
            (id, Lowered::new(expr, sql_type, sql_type.safe_form()))
        };
        Ok(Node { plan, columns: ids.into_iter().zip(exprs).map(column).collect(), rows: ROWS_MAX })
    }

    fn members_of(&self, id: ColumnId) -> impl Iterator<Item = (&String, &ColumnId)> {
        self.members.get(&id).into_iter().flatten()
    }

    fn sequence(&self, rows: i64, id: ColumnId) -> Result<Node> {
        let schema = Arc::new(Schema::new(vec![Field::new("value", DataType::Int64, false)]));
        let series =
            GenSeriesArgs::Int64Args { start: 0, end: rows, step: 1, include_end: false, name: "generator" };
        let (plan, mut exprs) = self.scan(GenerateSeriesTable::new(schema, series))?;
        let rows = i128::from(rows).min(ROWS_MAX);
        let range = Range { min: 0, max: rows };
        let value = Lowered {
            expr: exprs.remove(0),
            sql_type: SqlType::INTEGER,
            form: Form::Narrow,
            range,
            collation: None,
        };
        Ok(Node { plan, columns: Columns::from([(id, value)]), rows })
    }

    fn join(&self, kind: JoinKind, left: Node, right: Node, on: &[Scalar]) -> Result<Node> {
        let join_type = match kind {
            JoinKind::Inner => JoinType::Inner,
            JoinKind::Left => JoinType::Left,
            JoinKind::Right => JoinType::Right,
            JoinKind::Full => JoinType::Full,
            JoinKind::Semi => JoinType::LeftSemi,
            JoinKind::Anti => JoinType::LeftAnti,
            JoinKind::Mark(_) => JoinType::LeftMark,
        };
        // DataFusion qualifies a mark by the right side's table, if its columns have one.
        let right = if join_type == JoinType::LeftMark {
            self.node(right.plan, sorted(right.columns), right.rows)?
        } else {
            right
        };
        let mut both = left.columns.clone();
        both.extend(right.columns);
        let conditions: Vec<_> = lower_all(on, &both)?.into_iter().map(|condition| condition.expr).collect();
        let builder = LogicalPlanBuilder::new(left.plan);
        let plan = match (conditions.is_empty(), kind) {
            (true, JoinKind::Inner) => builder.cross_join(right.plan),
            (true, _) => builder.join_on(right.plan, join_type, [lit(true)]),
            (false, _) => builder.join_on(right.plan, join_type, [connect(conditions, Operator::And)]),
        };
        let plan = plan.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?;
        match kind {
            JoinKind::Semi | JoinKind::Anti => Ok(Node { plan, ..left }),
            JoinKind::Mark(id) => {
                let mark = Lowered::new(
                    Expr::Column(Column::new_unqualified("mark")),
                    SqlType::Boolean,
                    Form::Narrow,
                );
                self.node(plan, sorted(left.columns).into_iter().chain([(id, mark)]), left.rows)
            }
            _ => Ok(Node { plan, columns: both, rows: ((left.rows + 1) * (right.rows + 1)).min(ROWS_MAX) }),
        }
    }

    fn aggregate(
        &self,
        input: Node,
        keys: &[(ColumnId, Scalar)],
        aggregates: &[(ColumnId, Scalar)],
    ) -> Result<Node> {
        let mut aggregator = Aggregator { calls: self.outputs(), rows: input.rows };
        let mut groups = self.outputs();
        let mut columns = Vec::new();
        for (id, value) in keys {
            let value = lower(value, &input.columns)?;
            let output = match key::canonical(&value) {
                // A join's keys reach the scan beneath an aggregation only through a column that keeps its name.
                None if matches!(value.expr, Expr::Column(_)) => {
                    if !groups.exprs.contains(&value.expr) {
                        groups.exprs.push(value.expr.clone());
                    }
                    value
                }
                None => Lowered { expr: groups.add(value.expr), ..value },
                Some(key) if value.sql_type == SqlType::Float => {
                    value.with_expr(key::float_from_key(groups.add(key)))
                }
                Some(key) => {
                    groups.add(key);
                    aggregator.any_value(value)
                }
            };
            columns.push((*id, output));
        }
        for (id, call) in aggregates {
            let args = lower_all(&call.args, &input.columns)?;
            columns.push((*id, aggregator.call_of(&call.op, args, call.sql_type)?));
        }
        let plan = Aggregate::try_new(Arc::new(input.plan), groups.exprs, aggregator.calls.exprs);
        let rows = if keys.is_empty() { 1 } else { input.rows };
        self.node(LogicalPlan::Aggregate(plan.map_err(from_datafusion)?), columns, rows)
    }

    fn union_all(&self, inputs: &[(Relation, Vec<Scalar>)], ids: &[ColumnId]) -> Result<Node> {
        let mut by_column = vec![Vec::new(); ids.len()];
        let (mut plans, mut rows) = (Vec::new(), 0);
        for (input, values) in inputs {
            let input = self.relation(input)?;
            for (column, value) in by_column.iter_mut().zip(values) {
                column.push(lower(value, &input.columns)?);
            }
            plans.push(input.plan);
            rows = (rows + input.rows).min(ROWS_MAX);
        }
        let by_column: Vec<_> = by_column.into_iter().map(Lowered::align).collect();
        let names: Vec<_> = ids.iter().map(|_| fresh_name(&self.names)).collect();
        let arm = |(index, plan)| {
            let exprs = by_column.iter().zip(&names).map(|(column, name): (&Vec<Lowered>, _)| {
                let value: &Lowered = &column[index];
                value.expr.clone().alias(name)
            });
            Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(exprs.collect(), Arc::new(plan))?)))
        };
        let arms = plans.into_iter().enumerate().map(arm).collect::<Result<_, _>>();
        let plan = LogicalPlan::Union(arms.and_then(Union::try_new).map_err(from_datafusion)?);
        let values = by_column.iter().zip(names).map(|(column, name)| column[0].with_expr(ident(name)));
        Ok(Node { plan, columns: ids.iter().copied().zip(values).collect(), rows })
    }
}

/// Columns in a fixed order, so that a query always gets the same plan.
pub(super) fn sorted(columns: Columns) -> Vec<(ColumnId, Lowered)> {
    let mut columns: Vec<_> = columns.into_iter().collect();
    columns.sort_unstable_by_key(|(id, _)| id.0);
    columns
}
