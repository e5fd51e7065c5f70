"""Makes the files that are loaded. The same scale gives the same rows."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmark.datasets import EVENTS, LINEITEM, ODD_TIMESTAMP, ORDERS, Codec, Column, Dataset, Format
from benchmark.engines.duck import connect_duckdb, literal, query_file
from benchmark.shapes import SHIFTING_KEYS


def ensure_file(dataset: Dataset, folder: Path, scale: float) -> Path:
    """Makes the file unless `folder` has it. It takes its name only once it is whole."""
    path = folder / dataset.file_name
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, dataset.file_name)
            if dataset == LINEITEM:
                write_lineitem(draft, scale)
            elif dataset.codec is not Codec.NONE:
                compress(ensure_file(LINEITEM, folder, scale), draft, dataset)
            elif dataset.name == LINEITEM.name:
                convert_lineitem(ensure_file(LINEITEM, folder, scale), draft, dataset.format)
            else:
                write_rows(draft, dataset, round(dataset.rows * scale))
            draft.rename(path)
    return path


def write_lineitem(path: Path, scale: float) -> None:
    generator = Path(sys.executable).with_name("tpchgen-cli")
    options = [f"--scale-factor={scale}", "--tables=lineitem", f"--output-dir={path.parent}"]
    subprocess.run([generator, "csv", *options], check=True)


def compress(csv: Path, path: Path, dataset: Dataset) -> None:
    """At the default level of each codec's own program. Each part has the header."""
    import pyarrow

    codec = pyarrow.Codec("gzip", 6) if dataset.codec is Codec.GZIP else pyarrow.Codec("zstd", 3)
    if dataset.parts == 1:
        path.write_bytes(codec.compress(csv.read_bytes()))
        return
    path.mkdir()
    with csv.open("rb") as plain:
        header = plain.readline()
        for part in range(dataset.parts):
            text = header + plain.read(csv.stat().st_size // dataset.parts) + plain.readline()
            (path / f"{part:02}.csv{dataset.codec.value}").write_bytes(codec.compress(text))


def convert_lineitem(csv: Path, path: Path, to: Format) -> None:
    """Each format is written as its usual writers do by default, with Snappy."""
    # Imported late, as each engine's process imports this module, and its memory is measured.
    import chdb
    import pyarrow.orc
    import pyarrow.parquet

    with connect_duckdb() as database:
        table = database.sql(query_file(LINEITEM, csv)).to_arrow_table()
    if to is Format.PARQUET:
        pyarrow.parquet.write_table(table, path)
    elif to is Format.ORC:
        pyarrow.orc.write_table(table, path, compression="snappy", dictionary_key_size_threshold=0.8)
    else:
        pyarrow.parquet.write_table(table, parquet := path.with_suffix(".parquet"))
        chdb.query(
            "INSERT INTO FUNCTION file({to:String}, Avro) SELECT * FROM file({source:String}, Parquet)"
            " SETTINGS output_format_avro_codec = 'snappy', output_format_avro_string_column_pattern = '.'",
            params={"to": str(path), "source": str(parquet)},
        )


# Each value is a hash of the row's number and a salt, so threads cannot change the result.
# `skewed` favours the start of a list, as real traffic does. A NULL field is left out by concat().
MACROS = r"""
CREATE MACRO draw(i, salt, n) AS (hash(i * 65536 + salt) % n)::BIGINT;
CREATE MACRO skewed(i, salt, items) AS
    items[1 + least(draw(i, salt, len(items)), draw(i, salt + 32768, len(items)))];
CREATE MACRO words(i, salt) AS skewed(i, salt, [
    'order', 'delivery', 'great', 'slow', 'price', 'the', 'was', 'again', 'size', 'returned', 'blue', 'gift',
    'checkout', 'please', 'missing', 'thanks', 'winter', 'jacket', 'coupon', 'works', 'never', 'arrived',
    'quality', 'support',
    'café', 'größe', 'très', '配送', 'спасибо', '👍', '\"sale\"', 'ok\n', 'na\u00efve']);
CREATE MACRO event_line(i) AS concat(
    '{"event_id":', 7000000000 + i,
    ',"event_time":"',
    strftime(make_timestamp_ms(1772323200000 + i * 60 + draw(i, 0, 5000)), '%Y-%m-%dT%H:%M:%S.%gZ'),
    '","user_id":', 1 + draw(i, 1, 2000000),
    ',"session_id":"', md5((i // 8 + draw(i, 2, 500))::VARCHAR)::UUID,
    '","event_type":"', skewed(i, 3, [
        'page_view', 'click', 'scroll', 'search', 'add_to_cart', 'login', 'checkout', 'purchase', 'review']),
    '","country":"', skewed(i, 4, [
        'US', 'DE', 'GB', 'IN', 'BR', 'FR', 'JP', 'CA', 'MX', 'ES', 'IT', 'AU', 'NL', 'PL', 'SE', 'KR']),
    '","city":"', skewed(i, 5, [
        'New York', 'London', 'Berlin', 'Mumbai', 'Paris', 'Toronto', 'Chicago', 'Madrid', 'Sydney', 'Austin',
        'São Paulo', 'Amsterdam', 'Milan', 'München', 'Seattle', '東京', 'Lyon', 'Kraków', 'Malmö', '서울']),
    '","device":"', skewed(i, 6, ['android', 'ios', 'desktop', 'tablet', 'tv']),
    '","url":"https://shop.example.com/', skewed(i, 7, ['products', 'search', 'deals', 'reviews', 'cart']),
    '/', draw(i, 8, 400000), '?ref=' || CASE WHEN draw(i, 9, 3) = 0 THEN hex(draw(i, 10, 16777216)) END,
    '"',
    ',"campaign":"' || CASE WHEN draw(i, 11, 10) < 4 THEN 'spring-' || draw(i, 12, 200) END || '"',
    ',"amount":', CASE WHEN draw(i, 13, 10) < 3 THEN 'null' ELSE (draw(i, 14, 99999) * 0.01)::VARCHAR END,
    ',"quantity":', 1 + least(draw(i, 15, 12), draw(i, 16, 12)),
    ',"score":', draw(i, 17, 100000000) / 1e6,
    ',"is_member":', draw(i, 18, 4) = 0,
    ',"message":', CASE WHEN draw(i, 19, 10) < 6 THEN 'null' ELSE '"' || concat_ws(' ',
        words(i, 20), words(i, 21), words(i, 22), words(i, 23),
        CASE WHEN draw(i, 24, 2) = 0 THEN concat_ws(' ', words(i, 25), words(i, 26), words(i, 27)) END
    ) || '"' END,
    '}');
CREATE MACRO order_line(i) AS concat(
    '{"id":', 9000000000 + i,
    ',"placed_by":"', skewed(i, 0, ['web', 'app', 'phone', 'partner']),
    '","status":"', skewed(i, 1, ['delivered', 'shipped', 'paid', 'new', 'returned']),
    '","customer":', json_object(
        'id', draw(i, 2, 500000), 'email', 'user' || draw(i, 2, 500000) || '@example.com',
        'tier', skewed(i, 3, ['basic', 'silver', 'gold']),
        'address', json_object(
            'street', concat_ws(' ', draw(i, 4, 900), skewed(i, 5, ['Main', 'Oak', 'Mill']), 'Street'),
            'city', skewed(i, 6, ['London', 'Berlin', 'São Paulo', '東京', 'Austin', 'Lyon', 'Kraków']),
            'zip', (10000 + draw(i, 7, 89999))::VARCHAR,
            'geo', json_object('lat', (draw(i, 8, 9000000) + 0.5) / 1e5, 'lon', draw(i, 9, 18000000) / 1e5))),
    ',"items":', to_json([{
        'sku': 'SKU-' || draw(i, 100 + n, 40000), 'quantity': 1 + draw(i, 110 + n, 4),
        'price': draw(i, 120 + n, 20000) / 100,
        'options': {'colour': skewed(i, 130 + n, ['black', 'white', 'red']), 'size': draw(i, 140 + n, 48)}
    } FOR n IN range(1 + draw(i, 10, 5))]),
    ',"tags":', to_json([skewed(i, 150 + n, ['gift', 'express', 'sale']) FOR n IN range(draw(i, 11, 4))]),
    ',"payment":{"captured":', draw(i, 12, 10) > 0,
    CASE WHEN draw(i, 13, 4) > 0
        THEN ',"card":' || json_object(
            'brand', skewed(i, 14, ['visa', 'mastercard']), 'last4', (1000 + draw(i, 15, 9000))::VARCHAR)
        ELSE ',"wallet":"' || md5(i::VARCHAR) || '"' END,
    '}',
    ',"note":"' || CASE WHEN draw(i, 16, 5) = 0 THEN concat_ws(' ', words(i, 17), words(i, 18)) END || '"',
    '}');
"""
_LINES = "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\t'"


def write_rows(path: Path, dataset: Dataset, rows: int) -> None:
    fields = {column.name: _field(dataset, column) for column in dataset.columns}
    if line := {EVENTS: "event_line(i)", ORDERS: "order_line(i)"}.get(dataset):
        select, options = line, _LINES
    elif dataset == SHIFTING_KEYS:
        members = ", ".join(f"""'"{name}":' || to_json({value})""" for name, value in fields.items())
        shuffled = f"list_sort([(hash(member || i), member) FOR member IN [{members}] IF member IS NOT NULL])"
        select, options = f"'{{' || array_to_string([pair[2] FOR pair IN {shuffled}], ',') || '}}'", _LINES
    else:
        select = ", ".join(f"{value} AS {name}" for name, value in fields.items())
        options = "FORMAT csv" if dataset.format is Format.CSV else "FORMAT json"
        options += f", TIMESTAMPFORMAT '{ODD_TIMESTAMP}'" if dataset.has_odd_timestamps else ""
    with connect_duckdb() as database:
        database.execute(MACROS)
        database.execute(f"COPY (SELECT {select} FROM range({rows}) rows(i)) TO {literal(path)} ({options})")


def _field(dataset: Dataset, column: Column) -> str:
    if column.name != dataset.spoilt_column:
        return column.value
    word, number = ("'many'", "VARCHAR") if dataset.format is Format.CSV else ("""'"many"'::JSON""", "JSON")
    return f"CASE WHEN i % 100 = 37 THEN {word} ELSE ({column.value})::{number} END"
