//! EXPLAIN.

use moulin_query::{Operation, PlannedScan};
use moulin_sql::{Explain, ExplainFormat};
use moulin_types::{Result, Rows, SqlType, Value};
use serde_json::json;

use crate::{Outcome, StatementContext, StatementKind};

const FIGURES: [&str; 3] = ["partitionsTotal", "partitionsAssigned", "bytesAssigned"];

fn figures(scan: &PlannedScan) -> [u64; 3] {
    [scan.partitions_total, scan.partitions_assigned, scan.bytes_assigned]
}

/// An operation, and the name of the table that it reads.
type Line = (Operation, Option<String>);

pub(crate) async fn explain(context: &StatementContext, statement: &Explain) -> Result<Outcome> {
    let query = statement.query.clone();
    let plan = context
        .describing()
        .blocking(move |context| context.bind(|bind| context.queries()?.plan(&query, bind)))
        .await?;
    let operations = plan.explain().await?;
    let named = move |context: &StatementContext| {
        context.store().read(|reader| {
            let line = |operation: Operation| {
                let table =
                    operation.scan.as_ref().map(|scan| reader.object(scan.table)).transpose()?.flatten();
                let table =
                    table.and_then(|table| reader.full_name(&table).ok()).map(|name| name.to_string());
                let table = table.or_else(|| operation.object.clone());
                Ok((operation, table))
            };
            operations.into_iter().map(line).collect::<Result<Vec<Line>>>()
        })
    };
    let lines = context.blocking(named).await?;
    let scans = lines.iter().filter_map(|(operation, _)| operation.scan.as_ref()).map(figures);
    let totals = scans.fold([0; 3], |totals, scan| std::array::from_fn(|index| totals[index] + scan[index]));
    let content = |text: String| Rows::new(&[("content", SqlType::TEXT)], [vec![text.into()]]);
    let rows = match statement.format {
        ExplainFormat::Tabular => as_table(&lines, totals),
        ExplainFormat::Text => content(as_text(&lines, totals)),
        ExplainFormat::Json => content(as_json(&lines, totals)),
    };
    Ok(Outcome::rows(StatementKind::Select, rows?))
}

fn as_table(lines: &[Line], totals: [u64; 3]) -> Result<Rows> {
    let mut columns = vec![("step", SqlType::INTEGER), ("id", SqlType::INTEGER)];
    columns.extend(
        ["parentOperators", "operation", "objects", "alias", "expressions"].map(|name| (name, SqlType::TEXT)),
    );
    columns.extend(FIGURES.map(|name| (name, SqlType::INTEGER)));
    let number = |number: u64| Value::Number(number.into());
    let text = |text: Option<String>| text.map_or(Value::Null, Value::Text);
    let mut global = vec![Value::Null; 7];
    global[3] = "GlobalStats".into();
    global.extend(totals.map(number));
    let row = |((operation, table), id): (&Line, u64)| {
        let parents = operation.parent.map(|parent| format!("[{parent}]"));
        let mut row = vec![number(1), number(id)];
        row.extend(
            [parents, Some(operation.name.clone()), table.clone(), None, operation.details.clone()].map(text),
        );
        row.extend(operation.scan.iter().flat_map(figures).map(number));
        row.resize(columns.len(), Value::Null);
        row
    };
    Rows::new(&columns, std::iter::once(global).chain(lines.iter().zip(0..).map(row)))
}

fn as_text(lines: &[Line], totals: [u64; 3]) -> String {
    let listed = |figures: [u64; 3]| {
        FIGURES.iter().zip(figures).map(|(name, figure)| format!("{name}={figure}")).collect::<Vec<_>>()
    };
    let mut text = format!("GlobalStats:\n    {}\nOperations:\n", listed(totals).join("\n    "));
    let mut depths = Vec::new();
    for (id, (operation, table)) in lines.iter().enumerate() {
        depths.push(operation.parent.map_or(0, |parent| depths[parent] + 1));
        let scan = operation.scan.as_ref().map(|scan| format!("{{{}}}", listed(figures(scan)).join(", ")));
        let parts: Vec<_> = [Some(operation.name.clone()), table.clone(), operation.details.clone(), scan]
            .into_iter()
            .flatten()
            .collect();
        text += &format!("1:{id:<6}{}->{}\n", "     ".repeat(depths[id]), parts.join("  "));
    }
    text
}

fn as_json(lines: &[Line], totals: [u64; 3]) -> String {
    let named = |figures: [u64; 3]| {
        FIGURES.iter().zip(figures).map(|(name, figure)| ((*name).to_owned(), json!(figure)))
    };
    let operation = |(id, (operation, table)): (usize, &Line)| {
        let members = [
            ("id", Some(json!(id))),
            ("parentOperators", operation.parent.map(|parent| json!([parent]))),
            ("operation", Some(json!(operation.name))),
            ("objects", table.as_ref().map(|table| json!([table]))),
            ("expressions", operation.details.as_ref().map(|details| json!([details]))),
        ];
        let members = members.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        members.chain(operation.scan.iter().map(figures).flat_map(named)).collect::<serde_json::Map<_, _>>()
    };
    let operations: Vec<_> = lines.iter().enumerate().map(operation).collect();
    json!({"GlobalStats": named(totals).collect::<serde_json::Map<_, _>>(), "Operations": [operations]})
        .to_string()
}
