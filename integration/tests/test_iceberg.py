"""The Iceberg REST catalog, through PyIceberg: its rows are those of SELECT, for those who may SELECT."""

import io
import itertools
import math
import random
import time
import uuid
from collections import Counter
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from pyarrow.fs import FileSelector, S3FileSystem
from pyiceberg import exceptions as errors
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.expressions import EqualTo, GreaterThan, IsNaN, IsNull, LessThan

from harness import drop_file, eventually
from harness.member import Member
from harness.services.aws import KEY_ID, REGION, SECRET_KEY, Bucket

PATH = "/polaris/api/catalog"
_numbers = itertools.count(1)

# Each served type, with its name in Iceberg and values from its edges.
TYPES = {
    "BOOLEAN": ("boolean", ["TRUE", "FALSE"]),
    "NUMBER(1,0)": ("decimal(1, 0)", ["-9", "0", "9"]),
    "NUMBER(10,2)": ("decimal(10, 2)", ["-99999999.99", "-1.29", "-1.28", "1.27", "1.28", "99999999.99"]),
    "NUMBER(19,0)": ("decimal(19, 0)", ["1", "-9223372036854775808", "9999999999999999999"]),
    "NUMBER(38,0)": ("decimal(38, 0)", ["7", "12345678901", "9" * 38, "-" + "9" * 38]),
    "NUMBER(38,37)": ("decimal(38, 37)", ["0." + "0" * 36 + "1", "-9." + "9" * 37]),
    "FLOAT": ("double", ["'-inf'", "-1.5", "'-0.0'", "5e-324", "1.7976931348623157e308", "'NaN'"]),
    "VARCHAR": ("string", ["''", "'a'", "'sixteen bytes and more'", "'ünï🧊cödé ünï🧊cödé'", "'\uffff'"]),
    "BINARY": ("binary", ["''", "'00'", f"'{'ab' * 20}'", f"'{'ff' * 20}'"]),
    "DATE": ("date", ["'0001-01-01'", "'1969-12-31'", "'9999-12-31'"]),
    "TIMESTAMP_NTZ": ("timestamp", ["'0001-01-01'", "'1969-12-31 23:59:59.999999'", "'9999-12-31 23:59:59'"]),
    "TIMESTAMP_LTZ(3)": ("timestamptz", ["'1969-12-31 23:59:59.999 +0530'", "'2026-03-08 02:30:00 -0800'"]),
}


def access_token(admin, user="ADMIN", options=""):
    return admin.dicts(f"ALTER USER {user} ADD PAT iceberg_{next(_numbers)} {options}")[0]["token_secret"]


def open_catalog(server, database, **properties):
    uri = server.url + PATH
    token_uri = {"oauth2-server-uri": f"{uri}/v1/oauth/tokens"}
    return RestCatalog("moulin", uri=uri, warehouse=database, **token_uri, **properties)


@pytest.fixture
def owner(server, client, key_pair):
    """A user who has the administrator's rights."""
    member = Member(server, client, key_pair)
    client.run(f"GRANT ROLE ACCOUNTADMIN TO USER {member.name}")
    yield member
    client.run(f"DROP USER {member.name}")


@pytest.fixture
def catalog(server, client, database, owner):
    return open_catalog(server, database, token=access_token(client, owner.name))


@pytest.fixture
def member(server, client, key_pair):
    return Member(server, client, key_pair)


@pytest.fixture
def own_server(start_server, request):
    """Starts a server with the database SHOP, and gives it with a session and a catalog."""

    def start(**environment):
        server = start_server(environment)
        client = server.connect()
        request.addfinalizer(client.connection.close)
        client.run("CREATE DATABASE shop")
        return server, client, open_catalog(server, "SHOP", token=access_token(client))

    return start


def comparable(value):
    if isinstance(value, float):
        return repr(value)
    return bytes(value) if isinstance(value, bytearray) else value


def bag(rows):
    return Counter(tuple(map(comparable, row)) for row in rows)


def read(table, **scan):
    return bag(row.values() for row in table.scan(**scan).to_arrow().to_pylist())


def assert_equal_to_select(catalog, client, name="T"):
    table = catalog.load_table(("PUBLIC", name))
    assert table.schema().column_names == [row["name"] for row in client.dicts(f"DESCRIBE TABLE {name}")]
    assert read(table) == bag(client.rows(f"SELECT * FROM {name}"))
    return table


def fetch(table, url, token=None, **headers):
    """A file as it comes from the endpoint."""
    headers["x-amz-security-token"] = table.config["s3.session-token"] if token is None else token
    return requests.get(url.replace("s3:/", table.config["s3.endpoint"]), headers=headers, timeout=30)


def data_urls(table, **scan):
    return [task.file.file_path for task in table.scan(**scan).plan_files()]


def series(rows, start=0):
    return f"(SELECT SEQ8() + {start} AS i FROM TABLE(GENERATOR(ROWCOUNT => {rows})))"


def test_every_served_type_reads_as_select_after_deletes_and_a_rename(catalog, client):
    client.run(f"CREATE TABLE t (id INT NOT NULL, {', '.join(f'c{i} {t}' for i, t in enumerate(TYPES))})")

    def row(number):
        cells = [[*values, "NULL"][number % (len(values) + 1)] for _, values in TYPES.values()]
        return f"SELECT {number}, " + ", ".join(f"({c})::{t}" for c, t in zip(cells, TYPES, strict=True))

    # One row in a partition gives each number its narrowest width, and all together the widest.
    client.run(*(f"INSERT INTO t {row(number)}" for number in range(7)))
    client.run("INSERT INTO t " + " UNION ALL ".join(map(row, range(7, 21))))
    table = assert_equal_to_select(catalog, client)
    assert [(str(field.field_type), field.required) for field in table.schema().fields] == [
        ("decimal(38, 0)", True),
        *((name, False) for name, _ in TYPES.values()),
    ]
    client.run("DELETE FROM t WHERE id IN (2, 9, 20)", "UPDATE t SET c0 = NOT c0 WHERE id BETWEEN 5 AND 12")
    assert_equal_to_select(catalog, client)
    client.run('ALTER TABLE t RENAME COLUMN c1 TO "a b"', "ALTER TABLE t RENAME COLUMN c2 TO c1")
    assert_equal_to_select(catalog, client)


def check_random_changes(catalog, client, inbox, seed):
    dice, ids, names = random.Random(seed), itertools.count(step=100_000), (f"c{i}" for i in range(99))
    client.run("CREATE TABLE t (id INT, note VARCHAR)", f"CREATE STAGE inbox URL = 'file://{inbox}/'")
    extra = []

    def load():
        start, rows = next(ids), dice.choice([3, 20_000])
        drop_file(inbox / f"{start}.csv", "".join(f"{start + i},{dice.random()}\n" for i in range(rows)))
        return "COPY INTO t (id, note) FROM @inbox"

    def add():
        extra.append(next(names))
        kind = dice.choice(["DATE", "NUMBER(5,1) DEFAULT 1.5", "VARCHAR NOT NULL DEFAULT 'x'"])
        return f"ALTER TABLE t ADD COLUMN {extra[-1]} {kind}"

    def rename():
        extra.append(next(names))
        return f"ALTER TABLE t RENAME COLUMN {extra.pop(0)} TO {extra[-1]}"

    def some():
        return f"id % {dice.randint(2, 9)} = 1"

    changes = [
        load,
        add,
        lambda: f"DELETE FROM t WHERE {some()}",
        lambda: f"UPDATE t SET note = 'changed' WHERE {some()}",
        lambda: rename() if extra else add(),
        lambda: f"ALTER TABLE t DROP COLUMN {extra.pop()}" if extra else load(),
        lambda: "ALTER TABLE t COMPACT",
    ]
    client.run(load(), load())
    for change in dice.sample(changes, len(changes)):
        client.run(change())
        assert_equal_to_select(catalog, client)


@pytest.mark.parametrize("seed", range(3))
def test_a_table_reads_as_select_after_any_changes(catalog, client, inbox, seed):
    check_random_changes(catalog, client, inbox, seed)


def test_one_node_serves_from_a_bucket_what_another_changes_and_keeps_what_it_has_lent(cluster, minio):
    # This environment has no boto3.
    keys = {"access_key": KEY_ID, "secret_key": SECRET_KEY, "region": REGION}
    s3, name = S3FileSystem(endpoint_override=minio.url, allow_bucket_creation=True, **keys), uuid.uuid4().hex
    s3.create_dir(name)

    def stored():
        files = s3.get_file_info(FileSelector(name, recursive=True))
        return [file.path for file in files if file.extension == "parquet"]

    cluster.environment |= Bucket(minio, name).store_settings() | {"MOULIN_STORE_CACHE_MAX": "0"}
    writer, lender = cluster.add(), cluster.add()
    with writer.connect() as client:
        client.run("CREATE TRANSIENT DATABASE shop DATA_RETENTION_TIME_IN_DAYS = 0")
        catalog = open_catalog(lender, "SHOP", token=access_token(client))
        check_random_changes(catalog, client, cluster.inbox, seed=0)

        client.run(f"INSERT INTO t (id, note) SELECT i, SQRT(i) FROM {series(10_000)}")
        rows, table = bag(client.rows("SELECT * FROM t")), catalog.load_table("PUBLIC.T")
        client.run("TRUNCATE t", "ALTER STORAGE RECLAIM")
        assert read(table) == rows
        assert stored()
        lender.stop()
        eventually(lambda: client.run("ALTER STORAGE RECLAIM") or stored(), [])


@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
def test_pages_adopted_from_a_parquet_file_read_as_written(catalog, client, inbox, page_version):
    dice = random.Random(1)
    # A smaller file would be encoded again.
    rows = [(i, i % 7 / 4, dice.randbytes(25).hex() + "é" * 250 if i % 9 else None) for i in range(60_000)]
    source = pa.table(list(zip(*rows, strict=True)), names=["i", "f", "note"])
    pq.write_table(source, inbox / "a.parquet", use_dictionary=False, data_page_version=page_version)
    client.run(
        "CREATE TABLE t (i INT, f FLOAT, note VARCHAR)",
        f"CREATE STAGE s URL = 'file://{inbox}/'",
        "COPY INTO t FROM @s FILE_FORMAT = (TYPE = PARQUET) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
    )
    table = catalog.load_table("PUBLIC.T")
    served = [pq.read_metadata(io.BytesIO(fetch(table, url).content)) for url in data_urls(table)]
    assert any("PLAIN" in file.row_group(0).column(2).encodings for file in served)
    assert read(table) == bag(rows)


def test_an_empty_a_truncated_and_a_cloned_table(catalog, client):
    client.run("CREATE TABLE t (n INT COMMENT 'a count') COMMENT = 'counts'")
    table = assert_equal_to_select(catalog, client)
    assert (table.properties["comment"], table.schema().fields[0].doc) == ("counts", "a count")
    client.run("INSERT INTO t VALUES (1), (2), (3)", "DELETE FROM t WHERE n = 2", "CREATE TABLE c CLONE t")
    client.run("TRUNCATE TABLE t")
    assert read(catalog.load_table("PUBLIC.T")) == bag([])
    assert read(catalog.load_table("PUBLIC.C")) == bag([[1], [3]])


def test_bounds_skip_files_and_lose_no_row(catalog, client):
    client.run("CREATE TABLE t (n NUMBER(12,2), f FLOAT, s VARCHAR, d DATE, ts TIMESTAMP, b BOOLEAN)")
    rows = [
        (
            Decimal(n).scaleb(-2),
            float(n),
            f"{n + 200:03} and more than sixteen bytes",
            date(1970, 1, 1) + timedelta(n),
            datetime(1970, 1, 1) + timedelta(microseconds=n),
            n > 0,
        )
        for n in [-129, -128, 0, 128]
    ]
    for row in rows:
        client.rows("INSERT INTO t VALUES (%s, %s, %s, %s, %s, %s)", row)
    client.run("INSERT INTO t (f) VALUES ('NaN')")
    table = catalog.load_table("PUBLIC.T")
    for place, name in enumerate(["N", "F", "S", "D", "TS"]):
        for row in rows:
            assert read(table, row_filter=EqualTo(name, row[place])) == bag([row])
            # The file with NaN has no bounds for that column.
            assert len(data_urls(table, row_filter=EqualTo(name, row[place]))) == 1 + (name == "F")
        assert read(table, row_filter=LessThan(name, rows[2][place])) == bag(rows[:2])
        assert read(table, row_filter=GreaterThan(name, rows[2][place])) == bag(rows[3:])
    assert len(data_urls(table, row_filter=EqualTo("B", True))) == 1
    for condition in [IsNaN("F"), IsNull("N")]:
        assert read(table, row_filter=condition) == bag([(None, math.nan, None, None, None, None)])
        assert len(data_urls(table, row_filter=condition)) == 1


def test_a_column_that_gained_decimals_keeps_its_values(catalog, client, inbox):
    client.run(
        "CREATE TABLE t (id INT) ENABLE_SCHEMA_EVOLUTION = TRUE", f"CREATE STAGE s URL = 'file://{inbox}/'"
    )
    for number, price in enumerate(["12", "1.5", "0.125"]):
        drop_file(inbox / f"{number}.json", f'{{"id": {number}, "price": {price}}}\n')
        client.run("COPY INTO t FROM @s FILE_FORMAT = (TYPE = JSON) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE")
    client.run("CREATE STREAM changes ON TABLE t")
    table = catalog.load_table("PUBLIC.T")
    assert read(table) == bag([(0, 12), (1, Decimal("1.5")), (2, Decimal("0.125"))])
    # The rewrite is no change, and happens once.
    assert client.rows("SELECT * FROM changes") == []
    assert catalog.load_table("PUBLIC.T").metadata_location == table.metadata_location


def test_data_files_are_the_stored_ones_without_dropped_columns(own_server):
    server, client, catalog = own_server()
    client.run(
        f"CREATE TABLE t AS SELECT i, 'a secret' AS s, i::VARIANT AS v, SHA2(i) AS h FROM {series(30_000)}",
        "CREATE MASKING POLICY m AS (s VARCHAR) RETURNS VARCHAR -> '*'",
        "ALTER TABLE t MODIFY COLUMN s SET MASKING POLICY m",
        "ALTER TABLE t DROP COLUMN s, v",
    )
    [stored] = [file.read_bytes() for file in (server.data_dir / "tables").iterdir()]
    table = assert_equal_to_select(catalog, client)
    [url] = data_urls(table)
    served = fetch(table, url).content
    assert len(list((server.data_dir / "tables").iterdir())) == 1
    assert (b"a secret" in stored, b"a secret" in served, len(served)) == (True, False, len(stored))
    assert pq.read_table(io.BytesIO(served)).equals(pq.read_table(io.BytesIO(stored), columns=["I", "H"]))

    size, dice = len(served), random.Random(1)
    spans = [sorted(dice.sample(range(size), 2)) for _ in range(10)]
    parts = {f"{first}-{last}": served[first : last + 1] for first, last in spans}
    parts |= {"0-0": b"P", "-4": b"PAR1", "9-": served[9:], f"{size - 1}-{size + 9}": b"1"}
    for asked, expected in parts.items():
        reply = fetch(table, url, Range=f"bytes={asked}")
        assert (reply.status_code, reply.content) == (206, expected), asked
    assert fetch(table, url, Range="bytes=2-5").headers["Content-Range"] == f"bytes 2-5/{size}"
    assert fetch(table, url, Range=f"bytes={size}-").status_code == 416
    assert fetch(table, url, Range="bytes=5-2").content == served


def test_a_damaged_file_is_an_error(own_server):
    server, client, catalog = own_server()
    client.run(f"CREATE TABLE t AS SELECT SQRT(i) AS f FROM {series(30_000)}")
    [file] = (server.data_dir / "tables").iterdir()
    content = bytearray(file.read_bytes())
    content[1000] ^= 1
    file.write_bytes(content)
    table = catalog.load_table("PUBLIC.T")
    with pytest.raises(requests.RequestException):
        fetch(table, data_urls(table)[0])
    assert "does not match its checksum" in server.log()


def test_a_lent_snapshot_keeps_its_files_until_it_is_unused(own_server):
    server, client, catalog = own_server(MOULIN_SESSION_TOKEN_MS="4000")
    client.run(
        "CREATE TRANSIENT TABLE t (i INT, f FLOAT) DATA_RETENTION_TIME_IN_DAYS = 0",
        f"INSERT INTO t SELECT i, SQRT(i) FROM {series(10_000)}",
        "INSERT INTO t VALUES (-1, 0)",
        "DELETE FROM t WHERE i = 7",
    )
    rows, files = bag(client.rows("SELECT * FROM t")), set((server.data_dir / "tables").iterdir())
    assert len(files) == 1
    table = catalog.load_table("PUBLIC.T")
    [url, _] = data_urls(table)
    client.run("DELETE FROM t WHERE i = 8", "ALTER TABLE t COMPACT", "CREATE OR REPLACE TABLE t (n INT)")
    client.connection.cursor().execute_async("ALTER STORAGE RECLAIM")
    # Longer than a loan lasts unused.
    deadline = time.monotonic() + 6
    while time.monotonic() < deadline:
        assert fetch(table, url).ok
        time.sleep(0.2)
    assert read(table) == rows

    def is_kept():
        client.run("ALTER STORAGE RECLAIM")
        return any(file.exists() for file in files)

    eventually(is_kept, False)
    assert "Load the table again" in fetch(table, url).text


def test_the_first_credentials_open_later_snapshots(catalog, client):
    client.run("CREATE TABLE t AS SELECT 1 AS n")
    first = catalog.load_table("PUBLIC.T")
    client.run("INSERT INTO t VALUES (2)")
    later = catalog.load_table("PUBLIC.T")
    assert later.metadata.table_uuid == first.metadata.table_uuid
    assert later.metadata.last_sequence_number > first.metadata.last_sequence_number
    assert all(fetch(first, url).ok for url in [later.metadata_location, *data_urls(later)])
    assert (read(first), read(later)) == (bag([[1]]), bag([[1], [2]]))


@pytest.mark.parametrize("kind", ["TIME(9)", "TIMESTAMP_TZ(9)", "VARIANT", "OBJECT", "ARRAY"])
def test_a_type_that_iceberg_cannot_hold_is_refused_by_name(catalog, client, kind):
    client.run(f"CREATE TABLE t (n INT, odd {kind})")
    with pytest.raises(errors.BadRequestError) as refusal:
        catalog.load_table("PUBLIC.T")
    assert f"Table T is not served through Iceberg: column ODD is {kind}" in str(refusal.value)


def test_nanoseconds_are_refused_while_a_row_has_them(catalog, client):
    client.run("CREATE TABLE t (n INT, ts TIMESTAMP)")
    client.run("INSERT INTO t VALUES (1, '2026-01-01 00:00:00.000000001'), (2, '2026-01-02'), (3, NULL)")
    for _ in range(2):
        with pytest.raises(errors.BadRequestError, match="column TS holds nanoseconds"):
            catalog.load_table("PUBLIC.T")
        client.run("DELETE FROM t WHERE n = 3")
    client.run("INSERT INTO t VALUES (4, '2026-01-01 00:00:00.000000001'), (5, '2026-01-05')")
    client.run("UPDATE t SET ts = ts::TIMESTAMP(6) WHERE n IN (1, 4)")
    assert_equal_to_select(catalog, client)


def test_encrypted_tables_are_refused(own_server):
    server, client, catalog = own_server(MOULIN_ENCRYPT_DATA="true")
    client.run(f"CREATE TABLE t AS SELECT SQRT(i) AS f FROM {series(30_000)}", "CREATE TABLE u AS SELECT 1 n")
    for name in ["T", "U"]:
        with pytest.raises(errors.BadRequestError, match=f"Table {name} .* encrypted at rest"):
            catalog.load_table(("PUBLIC", name))
    client.connection.close()
    server.environment["MOULIN_ENCRYPT_DATA"] = "false"
    server.restart()
    with pytest.raises(errors.BadRequestError, match="encrypted at rest"):
        open_catalog(server, "SHOP", token=catalog.properties["token"]).load_table("PUBLIC.T")


@pytest.mark.parametrize(
    ("policy", "attach", "reason"),
    [
        (
            "MASKING POLICY p AS (n INT) RETURNS INT -> 0",
            "MODIFY COLUMN n SET MASKING POLICY p",
            "column N has a masking policy",
        ),
        (
            "ROW ACCESS POLICY p AS (n INT) RETURNS BOOLEAN -> n > 1",
            "ADD ROW ACCESS POLICY p ON (n)",
            "it has a row access policy",
        ),
    ],
)
def test_a_policy_refuses_the_table_and_the_files_already_lent(catalog, client, policy, attach, reason):
    client.run("CREATE TABLE t AS SELECT 1::INT AS n", f"CREATE {policy}")
    table = catalog.load_table("PUBLIC.T")
    [url] = data_urls(table)
    client.run(f"ALTER TABLE t {attach}", "CREATE TABLE copy CLONE t")
    for name in ["T", "COPY"]:
        with pytest.raises(errors.ForbiddenError, match=reason):
            catalog.load_table(("PUBLIC", name))
    for reply in [fetch(table, url), fetch(table, table.current_snapshot().manifest_list)]:
        assert (reply.status_code, reason in reply.text) == (403, True)


def test_listings_and_loads_follow_the_grants(server, client, database, member):
    client.run("CREATE SCHEMA closed", "CREATE TABLE closed.t (n INT)", "USE SCHEMA public")
    client.run(*(f"CREATE TABLE {name} AS SELECT 1 AS n" for name in ["readable", "writable", "hidden"]))
    client.run("CREATE VIEW v AS SELECT * FROM hidden", "CREATE TEMPORARY TABLE passing (n INT)")
    member.grant("SELECT ON readable", "INSERT ON writable", "SELECT ON closed.t", "SELECT ON VIEW v")
    catalog = open_catalog(server, database, token=access_token(client, member.name))
    assert (catalog.list_namespaces(), catalog.list_namespaces("PUBLIC")) == ([("PUBLIC",)], [])
    assert [catalog.namespace_exists(name) for name in ["PUBLIC", "CLOSED"]] == [True, False]
    assert catalog.list_tables("PUBLIC") == [("PUBLIC", "READABLE")]
    assert [catalog.table_exists(f"PUBLIC.{name}") for name in ["READABLE", "HIDDEN"]] == [True, False]
    assert read(catalog.load_table("public.readable")) == bag([[1]])
    with pytest.raises(errors.ForbiddenError):
        catalog.load_table("PUBLIC.WRITABLE")
    for name in ["PUBLIC.HIDDEN", "PUBLIC.MISSING", "PUBLIC.PASSING", "CLOSED.T"]:
        with pytest.raises(errors.NoSuchTableError, match="does not exist or not authorized"):
            catalog.load_table(name)
    with pytest.raises(errors.NoSuchTableError, match="V is of type VIEW"):
        catalog.load_table("PUBLIC.V")
    with pytest.raises(errors.NoSuchNamespaceError):
        catalog.list_tables("CLOSED")


def test_names_may_hold_any_character(server, client, database, owner):
    name = f"{database} /%+ü"
    client.run(f'CREATE DATABASE "{name}"', 'CREATE SCHEMA "a/b c"', 'CREATE TABLE "é?#" AS SELECT 1 AS n')
    catalog = open_catalog(server, name, token=access_token(client, owner.name))
    [identifier] = catalog.list_tables(("a/b c",))
    assert (identifier, read(catalog.load_table(identifier))) == (("a/b c", "é?#"), bag([[1]]))
    client.run(f'DROP DATABASE "{name}"')


def test_a_token_opens_only_the_files_that_were_lent_under_it(server, client, database, catalog, member):
    client.run("CREATE TABLE t AS SELECT 1 AS n", "CREATE TABLE hidden AS SELECT 2 AS n")
    member.grant("SELECT ON t")
    token = access_token(client, member.name)
    table = open_catalog(server, database, token=token).load_table("PUBLIC.T")
    hidden = catalog.load_table("PUBLIC.HIDDEN")
    for url in [hidden.metadata_location, hidden.current_snapshot().manifest_list, *data_urls(hidden)]:
        assert fetch(hidden, url).ok
        assert [fetch(table, url, other).status_code for other in [None, "", token]] == [403] * 3
    with pytest.raises(errors.UnauthorizedError):
        open_catalog(server, database, token=table.config["s3.session-token"])
    assert table.config["s3.session-token"] not in server.log()


@pytest.mark.parametrize(
    "revocation",
    [
        "REVOKE SELECT ON t FROM ROLE {name}",
        "REVOKE USAGE ON SCHEMA public FROM ROLE {name}",
        "REVOKE ROLE {name} FROM USER {name}",
        "ALTER USER {name} SET DISABLED = TRUE",
        "ALTER USER {name} REMOVE PAT reader",
    ],
)
def test_a_revocation_holds_from_the_next_file(server, client, database, member, revocation):
    client.run("CREATE TABLE t AS SELECT 1 AS n")
    member.grant("SELECT ON t")
    token = client.dicts(f"ALTER USER {member.name} ADD PAT reader")[0]["token_secret"]
    table = open_catalog(server, database, token=token).load_table("PUBLIC.T")
    urls = [table.metadata_location, *data_urls(table)]
    assert [fetch(table, url).status_code for url in urls] == [200, 200]
    client.run(revocation.format(name=member.name))
    assert [fetch(table, url).status_code for url in urls] == [403, 403]


def test_the_scope_chooses_one_role_that_the_credential_allows(server, client, database, owner):
    client.run("CREATE TABLE t AS SELECT 1 AS n")
    free = access_token(client, owner.name)
    bound = access_token(client, owner.name, f"ROLE_RESTRICTION = '{owner.name}'")

    def tables(credential, role):
        catalog = open_catalog(server, database, credential=credential, scope=f"session:role:{role}")
        return catalog.list_tables("PUBLIC")

    assert tables(free, "accountadmin") == [("PUBLIC", "T")]
    assert tables(free, owner.name) == []
    assert open_catalog(server, database, token=bound).list_tables("PUBLIC") == []
    assert read(open_catalog(server, database, credential=free).load_table("PUBLIC.T")) == bag([[1]])
    for credential, role, error in [
        (bound, "accountadmin", "invalid_scope"),
        (free, "nobody", "invalid_scope"),
        ("a guess", "public", "invalid_client"),
    ]:
        with pytest.raises(errors.OAuthError, match=error):
            tables(credential, role)


def test_the_catalog_is_read_only(server, catalog, client, database):
    client.run("CREATE TABLE t AS SELECT 1 AS n")
    with pytest.raises(NotImplementedError):
        catalog.drop_table("PUBLIC.T")
    url = f"{server.url}{PATH}/v1/{database}/namespaces/PUBLIC/tables/T"
    for method in ["POST", "DELETE"]:
        headers = {"Authorization": f"Bearer {catalog.properties['token']}"}
        reply = requests.request(method, url, headers=headers, json={}, timeout=30)
        assert (reply.status_code, "read-only" in reply.json()["error"]["message"]) == (406, True)
    assert read(catalog.load_table("PUBLIC.T")) == bag([[1]])
