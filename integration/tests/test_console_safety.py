"""Who gets into the console, what they see, and that neither data nor another site can act through it."""

import base64
import csv
import hmac
import io
import json
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import Error, expect

from harness import ADMIN_PASSWORD, drop_file, eventually

pytest_plugins = ["browser.fixtures"]

MARKUP = "<img src=x onerror=alert(1)>"
# Markup, both kinds of quote, an escape, a comment, and what an address would read as its own.
ODD = f"""{MARKUP}"; DROP TABLE t; '\\ -- a.b/c%20#?"""
PASSWORD = "a password of some length"


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@pytest.fixture
def user(client, database):
    """A user whose default role is PUBLIC, and who may also use a role of the same name."""
    name = f"{database}_READER"
    client.run(
        f"CREATE ROLE {name}",
        f"CREATE USER {name} PASSWORD = '{PASSWORD}' DEFAULT_ROLE = PUBLIC DEFAULT_SECONDARY_ROLES = ()",
        f"GRANT ROLE {name} TO USER {name}",
    )
    yield name
    client.run(f"DROP USER IF EXISTS {name}", f"DROP ROLE {name}")


@pytest.fixture
def other_site():
    """Serves an empty page from another port, which shares the console's cookies. Gives its address."""

    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site:
        Thread(target=site.serve_forever).start()
        yield f"http://127.0.0.1:{site.server_port}/"
        site.shutdown()


def forgive(console, pattern):
    """The browser reports every refusal as an error, also those that a test provokes."""
    console.complaints[:] = [text for text in console.complaints if not re.search(pattern, text)]


def test_a_session_survives_a_reload_and_ends_with_signing_out(server, open_console):
    console = open_console(server)
    console.go("tasks")
    console.submit_login("admin", "wrong")
    expect(console.page.get_by_role("alert")).to_contain_text("Incorrect username or password")
    console.submit_login("admin", ADMIN_PASSWORD)
    expect(console.page).to_have_title("Tasks · Moulin")
    console.page.reload()
    expect(console.sections).to_be_visible()

    [cookie] = console.page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Strict", "/console/api")
    both = {"cookie": f"{cookie['name']}={cookie['value']}", "x-moulin-console": console.key()}
    session = f"{server.url}/console/api/session"
    assert console.page.request.get(session, headers=both).json()["data"]["user"] == "ADMIN"
    console.press("Account")
    console.press("Sign out")
    expect(console.page).to_have_title("Sign in · Moulin")
    assert console.page.request.get(session, headers=both).status == 401
    forgive(console, "401")


def passcode(secret, step):
    """RFC 6238."""
    digest = hmac.digest(base64.b32decode(secret + "=" * (-len(secret) % 8)), step.to_bytes(8), "sha1")
    return f"{(int.from_bytes(digest[digest[-1] & 15 :][:4]) & 0x7FFFFFFF) % 1_000_000:06}"


def test_the_form_asks_for_a_new_password_and_a_passcode(server, open_console, client, user):
    step = int(time.time()) // 30
    with server.connect(user=user, password=PASSWORD) as own:
        [(secret, _)] = own.rows("ALTER USER ENROLL MFA")
        own.run(f"ALTER USER CONFIRM MFA PASSCODE = '{passcode(secret, step)}'")
    client.run(f"ALTER USER {user} SET MUST_CHANGE_PASSWORD = TRUE")
    console = open_console(server)
    console.go()
    console.submit_login(user, PASSWORD)
    for label, text in [("New password", "Another password, 2"), ("Passcode", passcode(secret, step + 1))]:
        console.page.get_by_label(label).fill(text)
        console.press("Sign in")
    expect(console.sections).to_be_visible()


def test_an_access_token_signs_in_until_it_is_removed(server, open_console, client, user):
    [(_, token)] = client.rows(f"ALTER USER {user} ADD PAT t MINS_TO_BYPASS_NETWORK_POLICY_REQUIREMENT = 10")
    console = open_console(server)
    console.go()
    console.press("Use an access token")
    console.page.get_by_label("User").fill(user)
    console.page.get_by_label("Access token").fill(token)
    console.press("Sign in")
    expect(console.sections).to_be_visible()
    client.run(f"ALTER USER {user} REMOVE PAT t")
    expect(console.main).to_contain_text("Your session has ended")
    forgive(console, "401")


def test_readings_neither_fill_the_history_nor_keep_a_session_alive(start_server, open_console):
    server = start_server({"MOULIN_SESSION_IDLE_MS": "6000"})
    console = open_console(server)
    console.sign_in()
    expect(console.main).to_contain_text("No pipelines to show")
    expect(console.main).to_contain_text("Your session has ended")
    with server.connect() as client:
        assert client.rows("SELECT query_text FROM TABLE(QUERY_HISTORY()) WHERE query_tag = 'console'") == []
    forgive(console, "401")


def test_only_the_fixed_readings_go_unrecorded(console, server, client):
    def send(path, sql):
        url, headers = f"{server.url}/console/api/{path}", {"x-moulin-console": console.key()}
        return console.page.request.post(url, headers=headers, data={"statements": [sql]}).json()

    assert send("readings/roles", "CREATE DATABASE unseen")["data"]["columns"][0]["name"] == "ROLES"
    assert "statement count" in send("statements", "SELECT 1; CREATE DATABASE unseen")["message"]
    assert client.rows("SHOW DATABASES LIKE 'unseen'") == []
    assert send("statements", "SELECT 'recorded'")["data"]["rows"] == [["recorded"]]
    history = client.rows("SELECT query_text FROM TABLE(QUERY_HISTORY()) WHERE query_tag = 'console'")
    assert ("SELECT 'recorded'",) in history


def test_a_role_sees_and_does_only_what_it_may(server, open_console, client, database, user):
    client.run(
        "CREATE STAGE s",
        "CREATE TABLE t (a INT)",
        "CREATE PIPE shown AS COPY INTO t FROM @s",
        "CREATE PIPE hidden AS COPY INTO t FROM @s",
        "CREATE TASK hidden AS SELECT 1",
        f"GRANT USAGE ON DATABASE {database} TO ROLE {user}",
        f"GRANT USAGE ON SCHEMA public TO ROLE {user}",
        f"GRANT MONITOR ON PIPE shown TO ROLE {user}",
    )
    console = open_console(server)
    console.sign_in(user, PASSWORD)
    expect(console.main).to_contain_text("Role PUBLIC sees no pipe")
    switcher = console.page.get_by_label("Role")
    expect(switcher.locator("option")).to_have_text(["PUBLIC", user])
    switcher.select_option(user)
    expect(console.node("SHOWN")).to_be_visible()
    expect(console.main).not_to_contain_text("HIDDEN")

    console.node("SHOWN").click()
    console.press("Pause")
    expect(console.page.locator(".notice")).to_contain_text("Insufficient privileges")
    assert json.loads(client.value("SELECT SYSTEM$PIPE_STATUS('shown')"))["executionState"] == "RUNNING"
    for path in [["pipes", database, "PUBLIC", "HIDDEN"], ["tasks", database, "PUBLIC", "HIDDEN"]]:
        console.go(*path)
        expect(console.main).to_contain_text("HIDDEN does not exist")
    console.go("worksheet")
    for call in ["PIPE_LOADS('{}')", "PIPE_THROUGHPUT('{}', '2026-01-01')"]:
        console.run(f"SELECT * FROM TABLE({call.format(f'{database}.PUBLIC.HIDDEN')})")
        expect(console.main.get_by_role("alert")).to_contain_text("does not exist or not authorized")
    console.run("USE ROLE public")
    expect(switcher).to_have_value("PUBLIC")


def test_monitor_execution_alone_shows_health_and_the_grants_for_the_rest(
    server, open_console, client, database, user
):
    client.run(
        "CREATE STAGE s",
        "CREATE TABLE t (a INT)",
        "CREATE PIPE p AS COPY INTO t FROM @s",
        "CREATE TASK job AS SELECT 1",
        f"GRANT MONITOR EXECUTION ON ACCOUNT TO ROLE {user}",
        f"ALTER USER {user} SET DEFAULT_ROLE = {user}",
    )
    console = open_console(server)
    console.sign_in(user, PASSWORD)
    console.node("P").click()
    expect(console.main).to_contain_text(re.compile("Healthy.*Its history is out of sight"))
    console.go("tasks", database, "PUBLIC", "JOB")
    expect(console.main).to_contain_text(re.compile("It is suspended.*Its history is out of sight"))
    client.run(*console.main.locator("pre").inner_text().splitlines())
    expect(console.main).to_contain_text("It has not run yet")
    console.go("pipes", database, "PUBLIC", "P")
    expect(console.main).to_contain_text("Nothing has been loaded yet")
    console.tab("Rejected rows")
    expect(console.main).to_contain_text("The table is out of sight")


def test_odd_names_and_values_stay_text(console, client, database, inbox):
    odd, file = quoted(ODD), f"{MARKUP}'\\\".csv"
    client.run(
        f"CREATE SCHEMA {odd}",
        f"CREATE TABLE {odd} ({odd} VARCHAR, n INT) COMMENT = '{MARKUP}'",
        f"CREATE STAGE inbox URL = 'file://{inbox}/'",
        f"CREATE PIPE {odd} AUTO_INGEST = TRUE AS COPY INTO {odd} FROM @inbox ON_ERROR = CONTINUE",
        f"CREATE TASK {odd} AS SELECT '{MARKUP}'::INT",
    )
    drop_file(inbox / file, f"{MARKUP},1\nx,{MARKUP}\n")

    def shows(locator, text):
        expect(locator).to_contain_text(text)
        expect(console.page.locator("img[src=x]")).to_have_count(0)

    shows(console.node(ODD).filter(has_text="rows/s").first, "1 error")
    console.go("catalog", database, ODD, "table", ODD)
    shows(console.row("VARCHAR"), ODD)
    console.tab("Preview")
    assert console.cells() == [[MARKUP, "1"]]
    console.press("Query")
    console.press("Run")
    shows(console.page.locator(".grid"), MARKUP)
    console.tab("Chart")
    shows(console.page.locator(".plot"), MARKUP)

    console.go("tasks")
    console.main.get_by_role("link", name=ODD).click()
    console.press("Run now")
    console.agree("Run now")
    shows(console.row(ODD), f"'{MARKUP}' is not recognized")

    console.go("pipes")
    console.main.get_by_role("link", name=ODD).click()
    console.tab("Rejected rows")
    shows(console.page.locator("mark"), MARKUP)
    console.tab("Why is a file")
    console.page.get_by_role("searchbox").fill(file)
    console.press("Explain")
    shows(console.row(file), "Partially loaded")
    console.tab("Files")
    console.press("Undo")
    console.agree("Delete its rows")
    assert client.value(f"SELECT COUNT(*) FROM {odd}") == 0
    console.press("Pause")
    shows(console.main, "It has been paused")


def test_a_download_has_every_row_and_no_formula(console, client, database):
    # The characters that start a formula are those of OWASP's page on CSV injection.
    guarded = ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", "\rx", " =1", "＝1", "00123", "1E5", "1/2"]
    guarded += ["SEPT2", "1-Mar", "true", "(5)", "$5"]
    plain = ['a,"b"\nc', "x=1", "é🧊", "4 Main St", "", "May", "Market 5", "list:\n- a; b"]
    inner = ["x;=1+1;", "x\n@SUM(A1)\n", "x\t-2+cmd|a"]
    client.run('CREATE TABLE t (id INT, "=head" VARCHAR)')
    for id, text in enumerate(guarded + plain + inner):
        client.run(f"INSERT INTO t SELECT {-100 + id}, HEX_DECODE_STRING('{text.encode().hex()}')")
    client.run("INSERT INTO t SELECT SEQ4(), REPEAT('x', 30) FROM TABLE(GENERATOR(ROWCOUNT => 12000))")
    client.run("INSERT INTO t VALUES (1234567890123456, NULL)")
    console.go("worksheet")
    console.run(f"SELECT * FROM {database}..t ORDER BY id")
    expect(console.main).to_contain_text("12,028 rows, the first 10,000 shown")
    with console.page.expect_download() as download:
        console.press("Download CSV")
    content = download.value.path().read_bytes().decode()
    assert content.startswith("\ufeff")
    header, *rows = csv.reader(io.StringIO(content[1:], newline=""))
    assert header == ["ID", "'=head"]
    assert [text for _, text in rows[:24]] == [f"'{text}" for text in guarded] + plain
    assert (rows[0][0], rows[-1][0], len(rows)) == ("-100", "'1234567890123456", 12_028)
    # As a spreadsheet reads it whose delimiter is another.
    for delimiter in ";\t":
        cells = [
            cell for row in csv.reader(io.StringIO(content, newline=""), delimiter=delimiter) for cell in row
        ]
        assert [cell for cell in cells if cell.startswith(("=", "@", "-2"))] == []


def test_another_site_can_neither_act_nor_frame(console, server, client, other_site):
    url, body = f"{server.url}/console/api/statements", json.dumps({"statements": ["CREATE DATABASE forged"]})
    site = console.page.context.new_page()
    site.goto(other_site)
    with site.expect_response(url) as plain:
        site.evaluate(
            """([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include', body})
                .catch(() => {})""",
            [url, body],
        )
    assert plain.value.status == 403
    with_header = """([url, body, key]) => fetch(url, {method: 'POST', credentials: 'include', body,
        headers: {'x-moulin-console': key}}).then(() => 'sent', () => 'blocked')"""
    assert site.evaluate(with_header, [url, body, console.key()]) == "blocked"
    # The cookie alone, as a server on another port receives it.
    assert site.request.post(url, data=body, headers={"x-moulin-console": "0" * 24}).status == 401
    assert site.request.post(f"{server.url}/console/api/sign-in", data="{}").status == 403
    assert client.rows("SHOW DATABASES LIKE 'forged'") == []

    with site.expect_console_message(lambda message: "frame-ancestors" in message.text):
        site.set_content(f'<iframe src="{server.url}/"></iframe>')


def test_the_page_runs_only_its_own_scripts(console):
    attempts = """() => [
        () => { document.body.innerHTML = '<b>'; },
        () => { document.createElement('script').text = '1'; },
        () => { document.body.setAttribute('onclick', '1'); },
    ].map((attempt) => { try { attempt(); return 'allowed'; } catch (error) { return error.name; } })"""
    assert console.page.evaluate(attempts) == ["TypeError"] * 3
    policy = console.page.request.get(console.url).headers["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'", "style-src 'self'"} <= set(policy.split("; "))
    assert "unsafe" not in policy
    eventually(lambda: console.page.evaluate("1") and len(console.complaints) >= 3, True)
    forgive(console, "Trusted")


def test_a_staged_file_never_runs_as_a_page_or_a_script(console, server, client, database, tmp_path):
    (tmp_path / "page.html").write_text("<!doctype html><script>localStorage.ran = 1</script>")
    client.run("CREATE STAGE s", f"PUT file://{tmp_path}/page.html @s AUTO_COMPRESS = FALSE")
    get = {"sqlText": f"GET @{database}.public.s file:///unused"}
    reply = console.page.request.post(
        f"{server.url}/console/api/queries", headers={"x-moulin-console": console.key()}, data=get
    )
    bearer = {"authorization": f"Bearer {reply.json()['data']['stageInfo']['creds']['GCS_ACCESS_TOKEN']}"}
    for url, headers in [
        (client.value("SELECT GET_PRESIGNED_URL(@s, 'page.html')"), {}),
        (f"{server.url}/stage/files/page.html", bearer),
    ]:
        sent = console.page.request.get(url, headers=headers).headers
        assert (sent["content-type"], sent["x-content-type-options"]) == (
            "application/octet-stream",
            "nosniff",
        )
        assert sent["content-security-policy"].startswith("sandbox")
        tab = console.page.context.new_page()
        tab.set_extra_http_headers(headers)
        with tab.expect_download(), pytest.raises(Error, match="Download is starting"):
            tab.goto(url)
    assert console.page.evaluate("localStorage.ran") is None
