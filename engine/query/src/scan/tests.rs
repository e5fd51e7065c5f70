use arrow::array::{
    ArrayRef, AsArray, BinaryViewArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
    RecordBatch, StringViewArray, Time64NanosecondArray,
};
use arrow::compute::{concat_batches, is_null, nullif};
use arrow::datatypes::Int64Type;
use datafusion::common::ScalarValue;
use datafusion::datasource::MemTable;
use datafusion::physical_plan::{ExecutionPlanProperties, StatisticsArgs};
use datafusion::prelude::{SessionConfig, SessionContext, col, lit};
use moulin_storage::partition::PartitionWriter;
use moulin_storage::{NewObject, ObjectId, ObjectKind, TableSchema};
use moulin_types::form::wide_array;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use tempfile::TempDir;

use super::*;

struct Table {
    store: Arc<Store>,
    id: ObjectId,
    schema: TableSchema,
    _dir: TempDir,
}

impl Table {
    /// Columns are named `c0`, `c1` and so on.
    async fn new(types: &[SqlType]) -> Self {
        let dir = TempDir::new().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let columns = types
            .iter()
            .zip(0..)
            .map(|(&sql_type, index)| Column::new(index + 1, format!("c{index}"), sql_type));
        let schema = TableSchema { columns: columns.collect() };
        let new = NewObject::new(ObjectKind::Table, ObjectId::ACCOUNT, "T", "ADMIN", &schema).unwrap();
        let id = store.commit(|tx| tx.create_object(new)).await.unwrap().id;
        Self { store, id, schema, _dir: dir }
    }

    /// Commits a partition for each set of arrays, which may leave out the last columns.
    async fn append(&self, partitions: impl IntoIterator<Item = Vec<ArrayRef>>) {
        let write = |arrays: Vec<ArrayRef>| {
            let schema = TableSchema { columns: self.schema.columns[..arrays.len()].to_vec() };
            let mut writer = PartitionWriter::new(self.store.files().clone(), &schema);
            writer
                .write(&RecordBatch::try_from_iter(arrays.into_iter().map(|array| ("", array))).unwrap())
                .unwrap();
            writer.finish().unwrap()
        };
        let (id, partitions) = (self.id, partitions.into_iter().flat_map(write).collect());
        self.store.commit(move |tx| tx.append(id, partitions)).await.unwrap();
    }

    fn scan(&self) -> Arc<TableScan> {
        Arc::new(TableScan::new(
            self.store.clone(),
            self.store.read(|reader| reader.snapshot(self.id)).unwrap(),
            Vec::new(),
        ))
    }
}

fn context(threads: usize) -> SessionContext {
    SessionContext::new_with_config(SessionConfig::new().with_target_partitions(threads))
}

async fn select(table: Arc<dyn TableProvider>, filter: Expr) -> Result<RecordBatch> {
    let schema = table.schema();
    Ok(concat_batches(&schema, &context(1).read_table(table)?.filter(filter)?.collect().await?)?)
}

fn integers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn wide(values: impl IntoIterator<Item = i128>) -> ArrayRef {
    wide_array(Decimal128Array::from_iter_values(values))
}

/// Too irregular to pack small, so a partition of them is a file.
fn scattered(rows: i64) -> ArrayRef {
    integers((0..rows).map(|row| row.wrapping_mul(row).wrapping_mul(0x2545_f491_4f6c_dd1d) >> 8))
}

const PRUNED_TYPES: [SqlType; 10] = [
    SqlType::INTEGER,
    SqlType::INTEGER,
    SqlType::Float,
    SqlType::TEXT,
    SqlType::BYTES,
    SqlType::Boolean,
    SqlType::Date,
    SqlType::TIME,
    SqlType::TIMESTAMP_NTZ,
    SqlType::TIMESTAMP_LTZ,
];

/// One array for each of [`PRUNED_TYPES`], whose values follow `keys`, which are below ten.
fn columns_from(keys: &[i64]) -> Vec<ArrayRef> {
    let floats = [-f64::NAN, f64::NEG_INFINITY, -1.0, -0.0, 0.0, 0.5, 2.0, f64::INFINITY, f64::NAN, 3.0];
    let texts =
        ["", "a", "a\0", "sixteen bytes ab", "sixteen bytes abc", "sixteen bytes abd", "sixteen bytes aé"];
    let keys = || keys.iter().copied();
    let text = || {
        keys().map(|key| {
            texts.get(key as usize).map_or("\u{10FFFF}".repeat(key as usize / 2 + 1), |&text| text.into())
        })
    };
    vec![
        integers(keys().map(|key| key - 5)),
        wide(keys().map(|key| i128::from(key) << 61)),
        Arc::new(Float64Array::from_iter_values(keys().map(|key| floats[key as usize]))),
        Arc::new(StringViewArray::from_iter_values(text())),
        Arc::new(BinaryViewArray::from_iter_values(text())),
        Arc::new(BooleanArray::from_iter(keys().map(|key| Some(key > 4)))),
        Arc::new(Date32Array::from_iter_values(keys().map(|key| key as i32 - 5))),
        Arc::new(Time64NanosecondArray::from_iter_values(keys())),
        wide(keys().map(|key| i128::from(key - 5) * 1000)),
        wide(keys().map(|key| i128::from(key - 5) * 500)),
    ]
}

fn random_filter(rows: &RecordBatch, random: &mut TestRng, depth: u32) -> Expr {
    let mut below = |limit: usize| random.next_u32() as usize % limit;
    let (index, shape) = (below(rows.num_columns()), below(if depth == 0 { 10 } else { 16 }));
    let mut value = || lit(ScalarValue::try_from_array(rows.column(index), below(rows.num_rows())).unwrap());
    let (column, first, second) = (col(format!("c{index}")), value(), value());
    let mut inner = || random_filter(rows, random, depth - 1);
    match shape {
        0 => column.eq(first),
        1 => column.not_eq(first),
        2 => column.lt(first),
        3 => column.lt_eq(first),
        4 => column.gt(first),
        5 => column.gt_eq(first),
        6 | 7 => column.in_list(vec![first, second], shape == 7),
        8 => column.is_null(),
        9 => column.is_not_null(),
        10 | 11 => inner().and(inner()),
        12 | 13 => inner().or(inner()),
        _ => !inner(),
    }
}

#[tokio::test]
async fn pruning_never_changes_a_result() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
    let table = Table::new(&PRUNED_TYPES).await;
    let partitions = (0..24).map(|partition| {
        let keys: Vec<i64> = (0..3).map(|_| (partition + i64::from(random.next_u32() % 2)) % 10).collect();
        let mut arrays = columns_from(&keys);
        for array in &mut arrays {
            let nulls = [0, 0, 1, 3][random.next_u32() as usize % 4];
            let mask = Int64Array::from_iter((0..3).map(|row| (row >= nulls).then_some(0)));
            *array = nullif(array, &is_null(&mask).unwrap()).unwrap();
        }
        arrays.truncate(if partition == 23 { 3 } else { arrays.len() });
        arrays
    });
    table.append(partitions).await;

    let scan = table.scan();
    let rows = select(scan.clone(), lit(true)).await.unwrap();
    let unpruned = Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows.clone()]]).unwrap());
    let (state, mut pruned_columns) = (context(1).state(), std::collections::HashSet::new());
    for _ in 0..400 {
        let filter = random_filter(&rows, &mut random, 1);
        let expected = select(unpruned.clone(), filter.clone()).await.unwrap();
        assert_eq!(select(scan.clone(), filter.clone()).await.unwrap(), expected, "{filter}");
        let kept = prune::partitions_to_read(&scan, &state, std::slice::from_ref(&filter)).unwrap();
        if let Expr::BinaryExpr(comparison) = &filter
            && let Expr::Column(column) = &*comparison.left
            && (1..12).contains(&kept.len())
        {
            pruned_columns.insert(column.name.clone());
        }
    }
    assert!(pruned_columns.len() >= PRUNED_TYPES.len() - 1, "only {pruned_columns:?} pruned by their bounds");
}

#[tokio::test]
async fn a_pruned_file_is_not_opened() {
    let table = Table::new(&[SqlType::INTEGER; 2]).await;
    table.append([1, 2].map(|key| vec![integers([key; 12_000]), scattered(12_000)])).await;
    let scan = table.scan();
    std::fs::remove_file(table.store.files().path(scan.snapshot.partitions[0].file_key.as_ref().unwrap()))
        .unwrap();

    assert_eq!(select(scan.clone(), col("c0").gt(lit(1i64))).await.unwrap().num_rows(), 12_000);
    let error = select(scan, col("c0").gt(lit(0i64))).await.unwrap_err();
    assert!(error.to_string().contains("open partition"), "{error}");
}

#[tokio::test]
async fn a_column_is_narrow_until_some_partition_needs_more() {
    let table = Table::new(&[SqlType::INTEGER, SqlType::TIMESTAMP_NTZ]).await;
    let facts = |form, range| ColumnFacts { form, range };
    assert_eq!(table.scan().column_facts(0), facts(Form::Narrow, None));

    table.append([vec![wide([i64::MIN.into()]), wide([-2000])]]).await;
    assert_eq!(table.scan().column_facts(0), facts(Form::Narrow, Some((i64::MIN.into(), i64::MIN.into()))));
    assert_eq!(table.scan().column_facts(1), facts(Form::Narrow, Some((-2, -2))));

    table.append([vec![wide([1 << 63]), wide([1])]]).await;
    assert_eq!(table.scan().column_facts(1), facts(Form::Wide, Some((-2000, 1))));
    let rows = select(table.scan(), lit(true)).await.unwrap();
    assert_eq!(rows.columns(), [wide([i64::MIN.into(), 1 << 63]), wide([-2000, 1])]);
}

#[tokio::test]
async fn a_scan_outlives_truncate_and_drop() {
    let table = Table::new(&[SqlType::INTEGER]).await;
    table.append([vec![integers([1])], vec![scattered(12_000)]]).await;
    let (scan, id) = (table.scan(), table.id);
    table.store.commit(move |tx| tx.truncate(id)).await.unwrap();
    assert_eq!(select(table.scan(), lit(true)).await.unwrap().num_rows(), 0);
    table.store.commit(move |tx| tx.drop_object(&tx.object(id)?.unwrap())).await.unwrap();
    assert_eq!(select(scan, lit(true)).await.unwrap().num_rows(), 12_001);
}

#[tokio::test]
async fn tiny_partitions_are_shared_among_threads_and_joined_in_order() {
    let table = Table::new(&[SqlType::INTEGER]).await;
    table.append((0..1000).map(|row| vec![integers([row])])).await;
    let (scan, context) = (table.scan(), context(4));
    let plan = scan.scan(&context.state(), None, &[], None).await.unwrap();
    assert_eq!(plan.output_partitioning().partition_count(), 4);
    let rows = plan.statistics_from_inputs(&[], &StatisticsArgs::new()).unwrap().num_rows;
    assert_eq!((rows.is_exact(), rows.get_value()), (Some(true), Some(&1000)));

    let batches =
        datafusion::physical_plan::collect_partitioned(plan, context.task_ctx()).await.unwrap().concat();
    assert_eq!(batches.iter().map(RecordBatch::num_rows).collect::<Vec<_>>(), [250; 4]);
    let values =
        batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec());
    assert!(values.eq(0..1000));

    let first = context.read_table(scan).unwrap().limit(2, Some(1)).unwrap().collect().await.unwrap();
    assert_eq!(first[0].columns(), [integers([2])]);
}

#[tokio::test]
async fn a_spec_survives_serialisation() {
    let table = Table::new(&[SqlType::INTEGER]).await;
    table.append([vec![integers([1])], vec![scattered(12_000)]]).await;
    let scan = table.scan();
    let partitions: Vec<_> = scan.snapshot.partitions.iter().collect();
    let sent =
        serde_json::to_string(&ScanSpec::new(vec![("c0".into(), scan.wanted(0))], &partitions, 1)).unwrap();
    let plan =
        Arc::new(ScanExec::new(Shelf::Store(table.store.clone()), serde_json::from_str(&sent).unwrap()));
    let batches = datafusion::physical_plan::collect(plan, context(1).task_ctx()).await.unwrap();
    assert_eq!(concat_batches(&scan.schema, &batches).unwrap(), select(scan, lit(true)).await.unwrap());
}
