"""Parquet, Avro and ORC files load with the values that pyarrow, fastavro and DuckDB read from them."""

import json
import random
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from harness.columnar import (
    SHOW_EVERY_DIGIT,
    avro_bytes,
    loaded_by_name,
    loaded_whole,
    parse,
    reference_rows,
    shown,
    timestamp,
    write,
    write_variants,
)
from harness.corpus import CORPUS

pytestmark = pytest.mark.connector4

needs_corpus = pytest.mark.skipif(
    not CORPUS.exists(), reason="the public test files are not beside the project"
)
VECTORIZED = "USE_VECTORIZED_SCANNER = TRUE"
ROWS = 300


@pytest.fixture(autouse=True)
def stage(client, inbox):
    client.run(f"CREATE STAGE s URL = 'file://{inbox}/'", SHOW_EVERY_DIGIT)


def check(client, path, expected=None):
    expected = expected or reference_rows(path)
    options = VECTORIZED if path.suffix == ".parquet" else ""
    # A long file adds nothing by being loaded both ways.
    for load in (loaded_by_name, loaded_whole)[: 1 if len(expected) > 6000 else 2]:
        rows = load(client, path, options)
        assert len(rows) == len(expected), (path.name, load)
        for row, expected_row in zip(rows, expected, strict=True):
            # pyarrow cannot tell a null union from a union that holds null.
            if "union" in row and row["union"] and row["union"]["value"] is None:
                row["union"] = None
            assert row == expected_row, (path.name, load)


@needs_corpus
@pytest.mark.parametrize("kind", ["parquet", "avro", "orc"])
def test_the_public_files(client, inbox, kind):
    manifest = json.loads((CORPUS / "manifest.json").read_text())
    listed = [entry for entry in manifest["files"] if entry["path"].endswith(f".{kind}")]
    assert len(listed) == len(list((CORPUS / kind).glob(f"*.{kind}"))) > 0
    for entry in listed:
        path = inbox / entry["path"].split("/")[1]
        path.write_bytes((CORPUS / entry["path"]).read_bytes())
        expected = reference_rows(path)
        if path.name == "int96_from_spark.parquet":
            # pyarrow's nanoseconds overflow. These are the values that its makers give.
            micros = [1704141296123456, 1704070800000000, 253402225200000000, 1735599600000000]
            expected = [{"a": n and timestamp(n, "us")} for n in [*micros, None, 9089380393200000000]]
        assert len(expected) == entry["rows"]
        check(client, path, expected)


@needs_corpus
def test_the_public_variant_values(client, inbox):
    values = json.loads((CORPUS / "manifest.json").read_text(), parse_float=Decimal)["variant_values"]
    parts = [
        {part: (CORPUS / value[part]["path"]).read_bytes() for part in ("metadata", "value")}
        for value in values
    ]
    expected = [
        shown(datetime.fromisoformat(value["expected"]))
        if "timestamp" in value["name"]
        else value["expected"]
        for value in values
    ]
    check(client, write_variants(inbox / "a.parquet", pa.array(parts)), [{"v": value} for value in expected])


def drawn(draw, arrow_type, seed=1):
    """A column with nulls, repeats and runs, as the encodings need to show all their forms."""
    source, values = random.Random(seed), []
    while len(values) < ROWS:
        values += [None if source.random() < 0.15 else draw(source)] * source.choice([1, 1, 1, 1, 2, 12])
    return pa.array(values[:ROWS], arrow_type)


def integer(bits):
    return lambda source: source.getrandbits(source.choice([3, bits - 1])) * source.choice([-1, 1])


def text(source):
    return "".join(source.choices('ab é"\\\n配👍', k=source.choice([0, 1, 5, 12, 13, 70])))


def decimal(digits, scale):
    return lambda source: Decimal(f"{source.randrange(1 - 10**digits, 10**digits)}e-{scale}")


def some(draw):
    return lambda source: [
        draw(source) if source.random() < 0.8 else None for _ in range(source.randrange(4))
    ]


def common_columns():
    """What both Parquet and ORC hold."""
    point = pa.struct([("x", pa.int32()), ("tags", pa.list_(pa.string()))])

    def draw_point(source):
        return {"x": source.choice([None, 7]), "tags": source.choice([None, some(text)(source)])}

    return {
        "flag": drawn(lambda source: source.random() < 0.5, pa.bool_()),
        **{f"int{bits}": drawn(integer(bits), f"int{bits}", bits) for bits in (8, 16, 32, 64)},
        "rising": pa.array([n * n for n in range(ROWS)]),
        "outliers": pa.array(
            [-(2**40) if n == 0 else 2**40 if n % 97 == 0 else n * 7919 % 200 for n in range(ROWS)]
        ),
        "float": drawn(lambda source: source.uniform(-9, 9), pa.float32()),
        "double": drawn(
            lambda source: source.choice([source.random(), float("nan"), -float("inf")]), pa.float64()
        ),
        "text": drawn(text, pa.string()),
        "bytes": drawn(lambda source: source.randbytes(source.randrange(20)), pa.binary()),
        **{f"decimal{p}": drawn(decimal(p, s), pa.decimal128(p, s)) for p, s in [(5, 2), (18, 0), (38, 11)]},
        "date": drawn(lambda source: source.randrange(-700_000, 2_900_000), pa.date32()),
        "clock": drawn(lambda source: source.randrange(-(2**62), 2**62), pa.timestamp("ns")),
        "instant": drawn(lambda source: source.randrange(2**52), pa.timestamp("us", "UTC")),
        "lists": drawn(some(some(integer(64))), pa.list_(pa.list_(pa.int64()))),
        "point": drawn(draw_point, point),
        "points": drawn(some(draw_point), pa.list_(point)),
        "map": drawn(lambda source: list(enumerate(some(text)(source))), pa.map_(pa.int32(), pa.string())),
    }


def parquet_table():
    return pa.table(
        common_columns()
        | {
            f"uint{bits}": drawn(lambda source, bits=bits: source.getrandbits(bits), f"uint{bits}")
            for bits in (8, 32, 64)
        }
        | {
            "millis": drawn(integer(45), pa.timestamp("ms")),
            "time_ms": drawn(lambda source: source.randrange(86_400_000), pa.time32("ms")),
            "time_ns": drawn(lambda source: source.randrange(86_400 * 10**9), pa.time64("ns")),
            "half": drawn(lambda source: source.choice([2**-20, -1.5, 65504.0]), pa.float32()).cast(
                pa.float16()
            ),
            "fixed": drawn(lambda source: source.randbytes(13), pa.binary(13)),
            "uuid": drawn(lambda source: source.randbytes(16), pa.binary(16)).cast(pa.uuid()),
            "json": drawn(lambda source: json.dumps({"k": [text(source), None]}), pa.string()).cast(
                pa.json_()
            ),
            "nothing": pa.nulls(ROWS),
        }
    )


DELTAS = {"int32": "DELTA_BINARY_PACKED", "int64": "DELTA_BINARY_PACKED", "text": "DELTA_BYTE_ARRAY"}
DELTAS |= {"fixed": "DELTA_BYTE_ARRAY", "bytes": "DELTA_LENGTH_BYTE_ARRAY", "flag": "RLE"}
SPLIT = dict.fromkeys(["float", "double", "int32", "decimal38"], "BYTE_STREAM_SPLIT")
SMALL_PAGES = {"data_page_size": 64, "write_batch_size": 7}


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "snappy"},
        {
            "compression": "none",
            "use_dictionary": False,
            "store_decimal_as_integer": True,
            "row_group_size": 70,
        },
        {"compression": "gzip", "dictionary_pagesize_limit": 50, "write_page_checksum": True, **SMALL_PAGES},
        {
            "compression": "zstd",
            "use_dictionary": False,
            "column_encoding": DELTAS,
            "data_page_version": "2.0",
        },
        {"compression": "brotli", "use_dictionary": False, "column_encoding": SPLIT | DELTAS, **SMALL_PAGES},
        {"compression": "lz4", "data_page_version": "2.0", "use_compliant_nested_type": False, **SMALL_PAGES},
    ],
    ids=lambda options: options["compression"],
)
def test_parquet_types_codecs_and_encodings(client, inbox, options):
    check(client, write(inbox / "a.parquet", parquet_table(), **options))


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zlib", "dictionary_key_size_threshold": 1.0},
        {"compression": "uncompressed", "file_version": "0.11", "dictionary_key_size_threshold": 1.0},
        {"compression": "snappy", "stripe_size": 1024, "batch_size": 70},
        {"compression": "lz4", "file_version": "0.11"},
        {"compression": "zstd", "compression_strategy": "compression"},
    ],
    ids=lambda options: options["compression"],
)
def test_orc_types_codecs_and_encodings(client, inbox, options):
    tags = pa.array([n % 3 // 2 for n in range(ROWS)], pa.int8())
    either = pa.UnionArray.from_sparse(tags, [pa.array(range(ROWS)), pa.array(map(str, range(ROWS)))])
    check(client, write(inbox / "a.orc", pa.table(common_columns() | {"either": either}), **options))


def logical(stored, name, **attributes):
    return {"type": stored, "logicalType": name, **attributes}


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro_types_and_codecs(client, inbox, codec):
    def moment(source):
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=source.randrange(-(2**42), 2**46))

    def chain(source):
        return {"n": 1, "next": chain(source) if source.random() < 0.6 else None}

    link = [{"name": "n", "type": "int"}, {"name": "next", "type": ["null", "link"]}]
    columns = {
        "flag": ("boolean", lambda source: source.random() < 0.5),
        "long": ("long", integer(64)),
        "float": (["float", "null"], lambda source: source.choice([None, 1.1])),
        "double": ("double", lambda source: source.random()),
        "text": (["null", "string"], lambda source: source.choice([None, text(source)])),
        "bytes": ("bytes", lambda source: source.randbytes(source.randrange(20))),
        "fixed": ({"type": "fixed", "name": "three", "size": 3}, lambda source: source.randbytes(3)),
        "enum": (
            ["null", {"type": "enum", "name": "e", "symbols": ["A", "B" * 20]}],
            lambda source: source.choice([None, "A", "B" * 20]),
        ),
        "any": (["long", "null", "string", "three"], lambda source: source.choice([None, 5, "five", b"555"])),
        "list": ({"type": "array", "items": ["null", "string"]}, some(text)),
        "map": ({"type": "map", "values": "long"}, lambda source: {text(source): 1, "k": 2}),
        "chain": ({"type": "record", "name": "link", "namespace": "a.b", "fields": link}, chain),
        "money": (logical("bytes", "decimal", precision=15, scale=2), decimal(15, 2)),
        "wide": (
            logical("fixed", "decimal", precision=28, scale=5) | {"name": "w", "size": 16},
            decimal(28, 5),
        ),
        "date": (logical("int", "date"), lambda source: moment(source).date()),
        "time": (logical("long", "time-micros"), lambda source: moment(source).time()),
        "instant": (logical("long", "timestamp-millis"), moment),
        "clock": (
            logical("long", "local-timestamp-micros"),
            lambda source: moment(source).replace(tzinfo=None),
        ),
        "nanos": (logical("long", "timestamp-nanos"), integer(63)),
        "uuid": (logical("string", "uuid"), lambda source: uuid.UUID(bytes=source.randbytes(16))),
        "unknown": (logical("long", "some-day"), integer(20)),
        "nothing": ("null", lambda _: None),
    }
    source = random.Random(1)
    records = [{name: draw(source) for name, (_, draw) in columns.items()} for _ in range(ROWS)]
    fields = {name: avro_type for name, (avro_type, _) in columns.items()}
    (inbox / "a.avro").write_bytes(avro_bytes(fields, records, codec=codec, sync_interval=5000))
    check(client, inbox / "a.avro")


def test_variants_that_duckdb_shreds(client, inbox):
    documents = [{"id": n, "tags": ["a", n, None], "at": {"x": n % 2 == 0}} for n in range(40)]
    documents += [{"id": "odd", "more": {"deep": [[1]]}}, {"id": None}, {}, [1, {"id": 2}], "text", 7]
    texts = pa.table({"text": [json.dumps(document) for document in documents]})
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:
        duck.register("texts", texts)
        duck.execute(f"COPY (SELECT text::JSON::VARIANT AS v FROM texts) TO '{inbox}/a.parquet'")
        assert duck.execute(f"FROM parquet_schema('{inbox}/a.parquet') WHERE name = 'typed_value'").fetchall()
        typed = (
            "{'d': DATE '2024-02-29', 't': TIME '01:02:03.5', 'n': -12.345, 'b': 'AB'::BLOB, 'f': 0.5::FLOAT}"
        )
        duck.execute(
            f"COPY (SELECT unnest([{typed}::VARIANT, 1::VARIANT, 2::VARIANT]) AS v) TO '{inbox}/b.parquet'"
        )
    check(client, inbox / "a.parquet", [{"v": document} for document in documents])
    first = {
        "d": date(2024, 2, 29),
        "t": time(1, 2, 3, 500000),
        "n": Decimal("-12.345"),
        "b": b"AB",
        "f": 0.5,
    }
    check(client, inbox / "b.parquet", [{"v": shown(value)} for value in (first, 1, 2)])


@pytest.mark.parametrize("zone", ["UTC", "America/Los_Angeles"])
def test_one_instant_in_four_encodings_is_one_value(client, inbox, zone):
    instant = datetime(2024, 7, 1, 12, 30, 15, 250000, UTC)
    for unit in ("ms", "us", "ns"):
        write(
            inbox / f"{unit}.parquet",
            pa.table(dict.fromkeys("ab", pa.array([instant], pa.timestamp(unit, "UTC")))),
        )
    write(
        inbox / "int96.parquet",
        pa.table(dict.fromkeys("ab", [instant])),
        use_deprecated_int96_timestamps=True,
    )
    client.run(
        f"ALTER SESSION SET TIMEZONE = '{zone}'",
        "CREATE TABLE t (a TIMESTAMP_LTZ, b TIMESTAMP_NTZ)",
        "CREATE TABLE u (a TIMESTAMP_LTZ, b TIMESTAMP_NTZ)",
        "COPY INTO t FROM @s FILE_FORMAT = (TYPE = PARQUET) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
        "COPY INTO u FROM (SELECT $1:a::TIMESTAMP_LTZ, GET($1, 'b') FROM @s) FILE_FORMAT = (TYPE = PARQUET)",
    )
    clock = instant.replace(tzinfo=None, hour=12 if zone == "UTC" else 5)
    assert client.rows("SELECT * FROM t") == client.rows("SELECT * FROM u") == [(instant, clock)] * 4


def test_parquets_options(client, inbox):
    path = write(
        inbox / "a.parquet",
        pa.table(
            {
                "raw": pa.array([b"ab", b"\xff"]),
                "nanos": pa.array([1, None], pa.timestamp("ns")),
                "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
                "list": [[1, None, 2], None],
            }
        ),
    )
    usual = {
        "raw": "ab",
        "nanos": timestamp(1, "ns"),
        "map": {"key_value": [{"key": "k", "value": 1}]},
        "list": [1, None, 2],
    }
    assert loaded_whole(client, path) == [usual, {"raw": "FF"}]
    assert loaded_whole(client, path, "BINARY_AS_TEXT = FALSE")[0] == usual | {"raw": "6162"}
    assert loaded_whole(client, path, "USE_LOGICAL_TYPE = FALSE")[0] == usual | {"nanos": 1}
    assert loaded_whole(client, path, f"USE_LOGICAL_TYPE = FALSE {VECTORIZED}") == [
        usual | {"raw": "6162", "map": {"k": 1}},
        {"raw": "FF", "nanos": None, "map": None, "list": None},
    ]


def test_values_that_no_type_holds_keep_their_digits(client, inbox):
    long = Decimal("-1234567890123456789012345678901234567890.5")
    columns = {
        "n": pa.array([long, Decimal("1.5")], pa.decimal256(76, 30)),
        "d": pa.array([2**31 - 1, 0], pa.date32()),
    }
    path = write(inbox / "a.parquet", pa.table(columns))
    assert loaded_whole(client, path) == [
        {"n": str(long), "d": "2147483647 days since 1970"},
        {"n": Decimal("1.5"), "d": "1970-01-01"},
    ]
    client.run("CREATE TABLE t (n NUMBER(5, 1), d DATE)")
    client.run(
        "COPY INTO t FROM @s FILE_FORMAT = (TYPE = PARQUET)"
        " MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE ON_ERROR = CONTINUE"
    )
    assert client.rows("SELECT * FROM t") == [(Decimal("1.5"), date(1970, 1, 1))]
    assert parse(client.value("SELECT rejected_record FROM ERROR_TABLE(t)"))["n"] == str(long)
