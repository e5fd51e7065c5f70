"""Makes the files that are loaded. The same scale gives the same rows."""

import gzip
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmark.datasets import EVENTS, LINEITEM, Dataset, Format
from benchmark.engines.duck import connect_duckdb, query_file


def ensure_file(dataset: Dataset, folder: Path, scale: float) -> Path:
    """Makes the file unless `folder` has it. It takes its name only once it is whole."""
    path = folder / dataset.file_name
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, dataset.file_name)
            if write := {LINEITEM: write_lineitem, EVENTS: write_events}.get(dataset):
                write(draft, scale)
            else:
                convert_lineitem(ensure_file(LINEITEM, folder, scale), draft, dataset.format)
            draft.rename(path)
    return path


def write_lineitem(path: Path, scale: float) -> None:
    generator = Path(sys.executable).with_name("tpchgen-cli")
    options = [f"--scale-factor={scale}", "--tables=lineitem", f"--output-dir={path.parent}"]
    subprocess.run([generator, "csv", *options], check=True)


def convert_lineitem(csv: Path, path: Path, to: Format) -> None:
    """Each format is written as its usual writers do by default: gzip at level 6, the others with Snappy."""
    if to is Format.GZIP_CSV:
        with csv.open("rb") as plain, gzip.open(path, "wb", compresslevel=6) as compressed:
            shutil.copyfileobj(plain, compressed)
        return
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


EVENTS_AT_SCALE_1 = 1_400_000

# Each value is a hash of the row's number and a salt, so threads cannot change the result.
# `skewed` favours the start of a list, as real traffic does. A NULL field is left out by concat().
EVENTS_SQL = r"""
CREATE MACRO draw(i, salt, n) AS (hash(i * 64 + salt) % n)::BIGINT;
CREATE MACRO skewed(i, salt, items) AS
    items[1 + least(draw(i, salt, len(items)), draw(i, salt + 32, len(items)))];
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
"""


def write_events(path: Path, scale: float) -> None:
    with connect_duckdb() as database:
        database.execute(EVENTS_SQL)
        database.execute(
            "COPY (SELECT event_line(range) FROM range($rows)) TO $path"
            " (FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\t')",
            {"rows": round(EVENTS_AT_SCALE_1 * scale), "path": str(path)},
        )
