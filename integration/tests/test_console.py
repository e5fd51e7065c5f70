"""Each page of the console and what its buttons do, checked through a connector's session."""

import gzip
import json
import re
import ssl
from itertools import combinations
from random import Random

import pytest
from playwright.sync_api import expect

from harness import ADMIN_PASSWORD, drop_file, eventually
from harness.services.certificates import Authority
from harness.services.proxy import PathProxy

pytest_plugins = ["browser.fixtures"]


@pytest.fixture
def pipe(client, inbox):
    """Pipe P loads `inbox` into ORDERS, where `old.csv` was before it."""
    drop_file(inbox / "old.csv", "9,Nuuk,9.5\n")
    client.run(
        "CREATE TABLE orders (id INT, city VARCHAR(6), amount NUMBER(6, 2))",
        f"CREATE STAGE inbox URL = 'file://{inbox}/'",
        "CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO orders FROM @inbox ON_ERROR = CONTINUE "
        """FILE_FORMAT = (FIELD_OPTIONALLY_ENCLOSED_BY = '"')""",
    )


def ids(client, table="orders"):
    return [id for (id,) in client.rows(f"SELECT id FROM {table} ORDER BY id")]


def test_a_dynamic_table_is_in_the_flow_and_shows_its_refreshes(console, client, inbox, pipe):
    client.run(
        "CREATE DYNAMIC TABLE cities TARGET_LAG = '1 second' WAREHOUSE = compute_wh"
        " AS SELECT city, COUNT(*) AS n FROM orders GROUP BY city",
        "CREATE MATERIALIZED VIEW busiest AS SELECT MAX(n) AS n FROM cities",
        "ALTER DYNAMIC TABLE cities SUSPEND",
    )
    drop_file(inbox / "a.csv", "1,Bergen,1\n")
    trouble = console.page.get_by_role("region", name="Needs attention")
    expect(trouble).to_contain_text(re.compile("CITIES.*Paused"))
    lefts = [console.node(name).bounding_box()["x"] for name in ["P", "ORDERS", "CITIES", "BUSIEST"]]
    assert lefts == sorted(set(lefts))

    console.press("Resume", trouble)
    console.agree("Resume")
    eventually(lambda: client.rows("SELECT * FROM cities"), [("Bergen", 1)])
    console.node("CITIES").click()
    expect(console.row("Incremental")).to_contain_text("Succeeded")
    console.press("Suspend")
    eventually(lambda: client.dicts("SHOW DYNAMIC TABLES")[0]["scheduling_state"], "SUSPENDED")
    expect(console.main.get_by_role("button", name="Resume")).to_be_visible()


def test_the_overview_says_what_is_behind_and_mends_it(console, client, inbox, pipe):
    client.run(
        "CREATE STREAM s ON TABLE orders",
        "CREATE TABLE archive (id INT)",
        "CREATE TASK keep WHEN SYSTEM$STREAM_HAS_DATA('s') AS INSERT INTO archive SELECT id FROM s",
        "ALTER TASK keep RESUME",
        "ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE",
    )
    drop_file(inbox / "a.csv", "".join(f"{id},Bergen,1\n" for id in range(120)))
    trouble = console.page.get_by_role("region", name="Needs attention")
    expect(trouble).to_contain_text(re.compile("P.*Paused.*1 waiting"))
    expect(console.page).to_have_title("(1) Overview · Moulin")
    lefts = [
        console.node(name).bounding_box()["x"] for name in ["INBOX", "P", "ORDERS", "S", "KEEP", "ARCHIVE"]
    ]
    assert lefts == sorted(set(lefts))

    console.press("Resume", trouble)
    console.agree("Resume")
    expect(console.main).to_contain_text("Everything is keeping up")
    expect(console.node("P")).to_contain_text("2 rows/s")
    expect(console.node("ARCHIVE")).to_contain_text("120 rows")
    console.node("P").click()
    expect(console.row("a.csv")).to_contain_text("120")


def test_a_task_that_was_never_resumed_needs_attention_once_changes_wait(console, client):
    client.run(
        "CREATE TABLE t (id INT)",
        "CREATE TABLE archive LIKE t",
        "CREATE STREAM s ON TABLE t",
        "CREATE TASK keep WHEN SYSTEM$STREAM_HAS_DATA('s') AS INSERT INTO archive SELECT id FROM s",
    )
    expect(console.node("KEEP")).to_be_visible()
    expect(console.main).to_contain_text("Everything is keeping up")
    client.run("INSERT INTO t VALUES (1)")
    console.press("Resume", console.page.get_by_role("region", name="Needs attention"))
    console.agree("Resume")
    eventually(lambda: ids(client, "archive"), [1])


def test_many_pipes_into_one_table_leave_room_for_the_rest(console, client):
    client.run(
        "CREATE TABLE t (id INT)", "CREATE STREAM changes ON TABLE t", "CREATE STAGE s", "CREATE STAGE gone"
    )
    client.run(*(f"CREATE PIPE p{number} AS COPY INTO t FROM @s" for number in range(30)))
    client.run("CREATE PIPE z AS COPY INTO t FROM @gone", "DROP STAGE gone")
    expect(console.node("Z")).to_contain_text("Stage dropped")
    expect(console.node("CHANGES")).to_be_visible()
    expect(console.main).to_contain_text("25 more parts")
    console.page.get_by_role("searchbox").fill("p29")
    expect(console.node("P29")).to_be_visible()


def test_the_overview_shows_why_a_file_failed(console, inbox, pipe):
    drop_file(inbox / "bad.csv", "one,Bergen,1\n")
    expect(console.page.get_by_role("region", name="Needs attention")).to_contain_text("bad.csv")
    console.press("Show errors")
    assert console.cells() == [[f"file://{inbox}/bad.csv", "1", "Numeric value 'one' is not recognized"]]


def test_a_pipe_is_paused_resumed_and_refreshed(console, client, database, inbox, pipe):
    def state():
        return json.loads(client.value("SELECT SYSTEM$PIPE_STATUS('p')"))["executionState"]

    console.go("pipes")
    console.main.get_by_role("link", name="P", exact=True).click()
    console.press("Pause")
    eventually(state, "PAUSED")
    console.press("Resume", console.main.locator(".heading"))
    eventually(state, "RUNNING")
    console.press("Refresh")
    console.agree("Refresh")
    eventually(lambda: ids(client), [9])
    expect(console.page.get_by_role("group", name="Throughput").locator(".series rect")).to_have_count(1)
    console.tab("Details")
    expect(console.main).to_contain_text(re.compile("COPY INTO orders.*Execution stateRUNNING", re.S))


def test_a_file_is_found_explained_and_undone(console, client, database, inbox, pipe):
    for name, text in [("a.csv", "1,Bergen,1\n"), ("b.csv", "2,Bergen,2\n"), ("c.csv.part", "3,Bergen,3\n")]:
        drop_file(inbox / name, text)
    eventually(lambda: ids(client), [1, 2])
    console.go("pipes", database, "PUBLIC", "P")
    console.page.get_by_role("searchbox").fill("B.CSV")
    console.press("Search")
    expect(console.row(".csv")).to_have_count(1)
    console.press("Undo", console.row("b.csv"))
    console.agree("Delete its rows")
    assert ids(client) == [1]
    expect(console.row("b.csv")).to_contain_text("Undone")

    console.tab("Why is a file not in my table?")
    console.press("Explain")
    expect(console.row("c.csv.part")).to_contain_text("Ignored")
    expect(console.row("a.csv")).to_have_count(0)
    console.page.get_by_role("searchbox").fill("nowhere.csv")
    console.press("Explain")
    expect(console.main).to_contain_text("No such file")
    console.page.get_by_role("searchbox").fill(f"file://{inbox}/old.csv")
    console.press("Explain")
    expect(console.row("old.csv")).to_contain_text("Older than pipe")
    console.press("Load it")
    console.agree("Refresh")
    eventually(lambda: ids(client), [1, 9])


def test_rejected_rows_have_their_bad_field_marked_and_are_replayed(console, client, database, inbox, pipe):
    drop_file(inbox / "a.csv", '1,Bergen,1\n2,Ushuaia,2\n3,"🧊,x",x\nx,x,4\n5,"a\nb",1e\n6,"Le, Tour",6\n')
    eventually(lambda: ids(client), [1])
    console.go("pipes", database, "PUBLIC", "P")
    console.tab("Rejected rows")
    expect(console.page.locator("mark")).to_have_text(["Ushuaia", "x", "x", "1e", '"Le, Tour"'])
    before = console.page.locator("mark").evaluate_all(
        "marks => marks.map(mark => mark.previousSibling?.data ?? '')"
    )
    assert before == ["2,", '3,"🧊,x",', "", '5,"a\nb",', "6,"]

    client.run("ALTER TABLE orders ALTER COLUMN city SET DATA TYPE VARCHAR(20)")
    console.press("Replay")
    console.agree("Replay")
    assert ids(client) == [1, 2, 6]
    expect(console.main).to_contain_text("3 rejected rows")


# What is to be marked is between the guillemets.
BAD_RECORDS = {
    "(SELECT $3::INT, $2 FROM @s) FILE_FORMAT = (TYPE = CSV)": ["a,«Ushuaia»,1", "xy,Nuuk,«x»", "a,Nuuk,"],
    "@s MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE": [
        '{"buyer": {"id": 7}, "note": "🧊 \\"id\\": 1", "id": «"x"»}',
        '{"id": «{"a": [1, "}"], "b": 2}», "city": "Nuuk"}',
        '{"id": 1,\n "City" : «"Ushuaia"» }',
        '{"buyer": {"id": 7}, "id": «null»}',
        '{"id": 1, "city": «Nuuk», "more": 2}',
    ],
    "(SELECT $1:order.number::INT, $1:town FROM @s)": [
        '{"id": 1, "order": {"number": «"x"»}}',
        '{"city": "Nuuk", "order": {"number": 1}, "town": «"Ushuaia"»}',
    ],
}


@pytest.mark.parametrize("source", BAD_RECORDS)
def test_json_and_transformed_records_have_their_bad_value_marked(console, client, database, inbox, source):
    drop_file(inbox / "records", re.sub("[«»]", "", "\n".join(BAD_RECORDS[source])))
    client.run(
        "CREATE TABLE t (id INT NOT NULL, city VARCHAR(6))",
        f"CREATE STAGE s URL = 'file://{inbox}/' FILE_FORMAT = (TYPE = JSON)",
        f"COPY INTO t FROM {source} ON_ERROR = CONTINUE",
    )
    console.go("catalog", database, "PUBLIC", "table", "T")
    console.tab("Rejected rows")
    records = console.page.locator(".reject pre")
    expect(records).to_have_count(len(BAD_RECORDS[source]))
    marked = "all => all.map(pre => [...pre.childNodes].map(n => n.data ?? `«${n.textContent}»`).join(''))"
    assert records.evaluate_all(marked) == BAD_RECORDS[source]


def test_a_task_graph_is_run_and_retried(console, client, database):
    client.run(
        "CREATE TABLE log (id INT)",
        'CREATE TASK "a.root" AS INSERT INTO log VALUES (1)',
        'CREATE TASK child AFTER "a.root" AS INSERT INTO log SELECT id FROM later',
        "CREATE TASK unrelated AS SELECT 1",
        "ALTER TASK child RESUME",
    )
    console.go("tasks")
    console.main.get_by_role("link", name="CHILD").click()
    expect(console.main).to_contain_text("It has not run yet")
    console.press("Run now")
    console.agree("Run now")
    expect(console.node("CHILD")).to_have_class(re.compile("bad"))
    expect(console.node("a.root")).to_have_class(re.compile("good"))
    expect(console.node("UNRELATED")).to_have_count(0)
    expect(console.row("CHILD")).to_contain_text("'LATER' does not exist")

    client.run("CREATE TABLE later AS SELECT 2 AS id")
    console.press("Retry this run")
    console.agree("Retry")
    expect(console.node("CHILD")).to_have_class(re.compile("good"))
    assert ids(client, "log") == [1, 2]
    expect(console.page.locator(".gantt .name")).to_have_text(["a.root", "CHILD", "CHILD try 2"])
    console.press("Suspend")
    eventually(lambda: client.dicts("DESCRIBE TASK child")[0]["state"], "suspended")


def test_the_worksheet_runs_charts_profiles_and_remembers(console, client, database):
    console.go("worksheet")
    console.page.get_by_label("Current schema").select_option(label=f"{database}.PUBLIC")
    console.run(
        "CREATE TABLE t (k VARCHAR, n INT);\n"
        "BEGIN INSERT INTO t VALUES ('a;', 9); INSERT INTO t VALUES ('b', 10), (NULL, 2); END;\n"
        "SELECT k, SUM(n) AS total FROM t GROUP BY k ORDER BY k"
    )
    assert console.cells() == [["a;", "9"], ["b", "10"], ["NULL", "2"]]
    expect(console.page.locator(".editor .sql-string").first).to_have_text("'a;'")
    console.press("TOTAL")
    assert [total for _, total in console.cells()] == ["2", "9", "10"]
    console.tab("Chart")
    expect(console.page.locator(".series rect")).to_have_count(3)
    console.tab("Profile")
    scan = console.page.locator(".profile ul .operator").filter(has_text=f"{database}.PUBLIC.T")
    expect(scan).to_contain_text("3 rows")

    console.page.reload()
    editor = console.page.get_by_label("SQL", exact=True)
    expect(editor).to_have_value(re.compile("^CREATE TABLE t"))
    editor.fill("")
    console.page.get_by_role("button", name="AS total").first.click()
    expect(editor).to_have_value("SELECT k, SUM(n) AS total FROM t GROUP BY k ORDER BY k;")


def test_an_error_is_pointed_at_and_a_statement_cancelled(console, client):
    console.go("worksheet")
    console.run("SELECT '🧊';\nSELECT 1,\n  '🧊', ) FROM t;\nSELECT 3")
    expect(console.main.get_by_role("alert")).to_contain_text("Statement 2 of 3")
    console.press("Show where")
    editor = console.page.get_by_label("SQL", exact=True)
    assert editor.evaluate("area => area.value.slice(area.selectionStart)") == ") FROM t;\nSELECT 3"
    console.run("SELECT 1 AS nopes, nope")
    console.press("Show where")
    assert editor.evaluate("area => [area.selectionStart, area.selectionEnd]") == [19, 23]

    editor.fill("SELECT SYSTEM$WAIT(600)")
    console.press("Run")
    running = """SELECT COUNT(*) FROM TABLE(QUERY_HISTORY())
        WHERE execution_status = 'RUNNING' AND query_text LIKE '%600)'"""
    eventually(lambda: client.value(running), 1)
    console.press("Cancel")
    expect(console.main.get_by_role("alert")).to_contain_text("cancel")
    eventually(lambda: client.value(running), 0)


def test_pages_leave_the_worksheets_transaction_and_settings_alone(console, client, database, pipe):
    console.go("worksheet")
    console.run(
        f"ALTER SESSION SET ROWS_PER_RESULTSET = 1; BEGIN; INSERT INTO {database}..orders (id) VALUES (1)"
    )
    expect(console.main).to_contain_text("Transaction open")
    console.go("pipes", database, "PUBLIC", "P")
    console.press("Pause")
    expect(console.main).to_contain_text("It has been paused")
    console.go("catalog", database, "PUBLIC", "table", "ORDERS")
    expect(console.row("AMOUNT")).to_be_visible()
    assert ids(client) == []
    console.go("worksheet")
    console.run("COMMIT")
    assert ids(client) == [1]


def test_the_catalog_leads_to_every_kind_of_object(console, client, database, pipe):
    client.run(
        "INSERT INTO orders VALUES (1, 'Bergen', 2.5)",
        "CREATE VIEW v AS SELECT city FROM orders",
        "CREATE FILE FORMAT f TYPE = JSON",
        "CREATE FUNCTION twice(n INT) RETURNS INT AS 'n * 2'",
    )
    console.go("catalog")
    tree = console.page.get_by_role("navigation", name="Catalog")
    for name in [database, "PUBLIC", "ORDERS"]:
        tree.get_by_role("link", name=name, exact=True).click()
    expect(console.row("AMOUNT")).to_contain_text("NUMBER(6,2)")
    console.tab("Preview")
    assert console.cells() == [["1", "Bergen", "2.50"]]
    for name, tab, text in [
        ("ORDERS", "Loads", "No loads"),
        ("V", "Preview", "Bergen"),
        ("F", "Definition", "JSON"),
        ("INBOX", "Files", "old.csv"),
        ("TWICE", "Details", "RETURN NUMBER"),
    ]:
        tree.get_by_role("link", name=name, exact=True).click()
        expect(console.main.get_by_role("heading", level=1)).to_have_text(name)
        console.tab(tab)
        expect(console.page.get_by_role("tabpanel")).to_contain_text(text)


def drop_on_page(console, name, text):
    """Drags a file onto the upload page."""
    script = """([name, text]) => {
        const data = new DataTransfer();
        data.items.add(new File([text], name));
        return data;
    }"""
    data = console.page.evaluate_handle(script, [name, text])
    console.page.locator(".dropzone").dispatch_event("drop", {"dataTransfer": data})


def test_a_dropped_file_is_previewed_and_loaded_once(console, client, database):
    text = "id;zip;day;price\n1;00123;31.01.2026;1.234,50\n2;90210;01.02.2026;7,25\n"
    console.go("upload")
    drop_on_page(console, "it's 100% #1.csv", text)
    expect(console.page.locator(".column")).to_have_text(
        ["IDNUMBER(38,0)", "ZIPVARCHAR", "DAYDATE", "PRICENUMBER(38,2)"]
    )
    assert console.cells() == [["1", "00123", "2026-01-31", "1234.50"], ["2", "90210", "2026-02-01", "7.25"]]
    assert client.rows("SHOW TABLES") == []
    console.press("Create the table and load")
    expect(console.main).to_contain_text("Loaded 2 rows into IT_S_100_1")

    drop_on_page(console, "it's 100% #1.csv", text)
    console.press("Add to the table")
    expect(console.main).to_contain_text("has been loaded before")
    assert client.rows("SELECT zip, price::VARCHAR FROM it_s_100_1 ORDER BY id") == [
        ("00123", "1234.50"),
        ("90210", "7.25"),
    ]
    eventually(lambda: client.rows("LIST @~/console-uploads/"), [])


def test_an_upload_asks_what_it_cannot_tell_and_refuses_to_lose_a_column(console, client, database):
    client.run("CREATE TABLE days (id INT)")
    console.go("upload")
    choose_file(console, "days.csv", b"id,day\n1,01/02/2026\n")
    expect(console.main.get_by_role("alert")).to_contain_text("day first")
    console.page.get_by_label("Date order").select_option(label="Day first")
    expect(console.main.get_by_role("alert")).to_contain_text("The table lacks")
    console.page.get_by_label("Schema").fill("fresh")
    console.page.keyboard.press("Tab")
    console.press("Create the table and load")
    expect(console.main).to_contain_text("Loaded 1 row")
    assert client.value("SELECT day::VARCHAR FROM fresh.days") == "2026-02-01"


def choose_file(console, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    console.page.locator("input[type=file]").set_input_files(file)


def test_uploads_of_other_formats_make_a_table_and_add_columns_to_it(console, client, inbox):
    client.run(
        f"CREATE STAGE s URL = 'file://{inbox}/'",
        "COPY INTO @s/more.parquet FROM (SELECT 2 AS id, 'Nuuk' AS city) "
        "FILE_FORMAT = (TYPE = PARQUET) HEADER = TRUE SINGLE = TRUE",
    )
    console.go("upload")
    choose_file(console, "Städte.json.gz", gzip.compress(b'[{"id": 1, "tags": ["a"]}]'))
    expect(console.main).to_contain_text("Inferred from JSON")
    expect(console.page.get_by_label("Delimiter")).to_be_hidden()
    console.press("Create the table and load")
    expect(console.main).to_contain_text("Loaded 1 row into STÄDTE")
    choose_file(console, "Städte.parquet", (inbox / "more.parquet").read_bytes())
    expect(console.main).to_contain_text("1 to be added")
    assert console.cells() == [["2", "NULL", "Nuuk"]]
    console.press("Add to the table")
    expect(console.main).to_contain_text("Loaded 1 row")
    assert client.rows('SELECT id, tags[0]::TEXT, city FROM "STÄDTE" ORDER BY id') == [
        (1, "a", None),
        (2, None, "Nuuk"),
    ]


def test_a_bad_record_among_the_first_is_named_and_the_others_load(console):
    console.go("upload")
    choose_file(console, "ragged.csv", b"id,city\n1,Nuuk\n2,Nuuk,x\n3,Nuuk\n4,Nuuk\n")
    expect(console.main).to_contain_text("No preview, as the record at line 3")
    console.press("Create the table and load")
    expect(console.main).to_contain_text("Loaded 3 rows")


def test_the_console_works_below_the_path_of_a_proxy_that_ends_tls(server, client, open_console, tmp_path):
    Authority().write(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    with PathProxy(server.url, "/moulin", tls) as proxy:
        console = open_console(proxy)
        console.go("upload")
        console.submit_login("ADMIN", ADMIN_PASSWORD)
        choose_file(console, "t.csv", b"id\n" + b"".join(b"%d\n" % id for id in range(12_000)))
        console.press("Create the table and load")
        console.main.get_by_role("link", name="Open the table").click()
        console.press("Query")
        wide = "id, REPEAT('x', 200)"
        console.run(
            console.page.get_by_label("SQL", exact=True)
            .input_value()
            .replace("*", wide)
            .replace("LIMIT 100", "")
        )
        expect(console.main).to_contain_text("12,000 rows, the first 10,000 shown")
        [cookie] = console.page.context.cookies()
        assert (cookie["secure"], cookie["path"]) == (True, "/moulin/console/api")
        assert any("/results/" in request.path for request in proxy.requests)
        console.page.close()


def test_the_keyboard_reaches_everything(console, client, database, pipe):
    page, keys = console.page, console.page.keyboard
    keys.type("gp")
    expect(console.row("P")).not_to_have_count(0)
    keys.press("/")
    keys.type("gw")
    expect(console.main).to_contain_text("None has such a name")

    keys.press("Control+k")
    keys.type("public.orders")
    expect(page.get_by_role("option", name="ORDERS")).to_be_visible()
    keys.press("Enter")
    page.get_by_role("tab", name="Columns").press("ArrowRight")
    expect(page.get_by_role("tab", name="Preview")).to_be_focused()
    keys.press("?")
    expect(page.get_by_role("dialog", name="Keyboard shortcuts")).to_be_visible()
    keys.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)

    keys.type("gw")
    expect(page.get_by_label("SQL", exact=True)).to_be_focused()
    keys.insert_text("SELECT 1, 'first';\nSELECT 2, 'second';")
    keys.press("Control+Enter")
    assert console.cells() == [["2", "second"]]
    keys.press("Control+Home")
    keys.press("Control+Enter")
    page.get_by_role("cell", name="1", exact=True).press("ArrowRight")
    keys.press("Enter")
    expect(page.get_by_role("dialog").locator("pre")).to_have_text("first")


def test_the_theme_follows_the_system_until_it_is_switched(console):
    def is_dark():
        colour = console.page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
        return max(map(int, re.findall(r"\d+", colour))) < 128

    assert not is_dark()
    console.page.emulate_media(color_scheme="dark")
    assert is_dark()
    console.press("Switch theme")
    console.page.reload()
    expect(console.sections).to_be_visible()
    assert not is_dark()


def test_no_page_is_wider_than_a_telephone(console, database, pipe):
    console.page.set_viewport_size({"width": 375, "height": 700})
    pages = [
        ["overview"],
        ["pipes"],
        ["pipes", database, "PUBLIC", "P"],
        ["worksheet"],
        ["catalog", database, "PUBLIC"],
    ]
    for path in pages:
        console.go(*path)
        expect(console.page.locator(f".page.{path[0]} .card").first).to_be_visible()
        expect(console.page.locator(".loading")).to_have_count(0)
        assert console.page.evaluate("document.documentElement.scrollWidth") <= 375, path


def test_random_graphs_are_laid_out_in_order_and_without_overlap(console):
    draw = """async ([keys, edges]) => {
        const { spots, routes } = (await import('./console/lib/layers.js')).arrange(keys, edges);
        return [keys.map((key) => [spots.get(key).column, spots.get(key).middle]), routes.length];
    }"""
    for seed in range(60):
        random = Random(seed)
        keys = [str(number) for number in range(random.randint(2, 25))]
        pairs = [random.sample(range(len(keys)), 2) for _ in range(random.randint(0, 40))]
        has_cycles = seed % 3 == 0
        pairs = pairs if has_cycles else [sorted(pair) for pair in pairs]
        order = random.sample(keys, len(keys))
        spots, routes = console.page.evaluate(draw, [order, [[keys[a], keys[b]] for a, b in pairs]])
        at = dict(zip(order, spots, strict=True))
        assert routes == len(pairs), seed
        assert has_cycles or all(at[keys[a]][0] < at[keys[b]][0] for a, b in pairs), seed
        assert all(a[0] != b[0] or abs(a[1] - b[1]) > 0.999 for a, b in combinations(spots, 2)), seed


def test_a_pipes_figures_add_up_to_its_files(client, inbox, pipe):
    # More files than the first page of history holds.
    for number in range(40):
        drop_file(inbox / f"{number:02}.csv", "1,Bergen,1\n" * (number + 1) + "x,y,z\n" * (number % 10 == 0))
    eventually(lambda: client.value("SELECT COUNT(*) FROM orders"), sum(range(1, 41)))
    totals = "SUM(loads), SUM(rows_loaded), SUM(errors), SUM(bytes_loaded), BOOLOR_AGG(is_partial)"
    throughput = (
        f"SELECT {totals} FROM TABLE(PIPE_THROUGHPUT('p', {{}}, 1)) WHERE median_latency_ms <= max_latency_ms"
    )
    assert client.rows(throughput.format("'2020-01-01'")) == [(40, 820, 4, 820 * 11 + 4 * 6, False)]
    assert client.rows(throughput.format("CURRENT_TIMESTAMP()")) == [(None,) * 5]

    def names(arguments):
        return [
            row["FILE_NAME"] for row in client.dicts(f"SELECT * FROM TABLE(PIPE_LOADS('p', {arguments}))")
        ]

    everything = names("RESULT_LIMIT => 100")
    assert sorted(everything) == [f"{number:02}.csv" for number in range(40)]
    assert names("RESULT_LIMIT => 17") == everything[:17]
    assert sorted(names("ERROR_ONLY => TRUE")) == ["00.csv", "10.csv", "20.csv", "30.csv"]
    assert names("NAME_CONTAINS => '39.CSV'") == ["39.csv"]
    assert (
        "from 1 to 10000" in client.error("SELECT * FROM TABLE(PIPE_LOADS('p', RESULT_LIMIT => 10001))").msg
    )
