"""Deny by default: every statement, function and route, as users who were granted nothing that it needs.

The tables are in `harness/privileges/`. The first tests fail until something new has a row there.
"""

import re
from contextlib import closing

import pytest
import requests

from harness import ADMIN_PASSWORD
from harness.plain_session import PlainSession, StatementFailed
from harness.privileges import source, world
from harness.privileges.routes import CHANNEL, READ, ROUTES, Who
from harness.privileges.statements import CASES
from harness.privileges.world import DATABASE, MARK, SCHEMA, THINGS
from harness.streaming import signed_token

pytestmark = pytest.mark.connector4

PASSWORD = "A visitor's password 1"
# Not found, insufficient privileges, role not granted, cannot USE; unknown function, sequence or query.
REFUSALS = {2003, 3001, 3013, 2043, 2140, 904, 709}
WAY_IN = [f"USAGE ON DATABASE {DATABASE}", f"USAGE ON SCHEMA {SCHEMA}"]
# Those that are registered under a computed name.
OTHER_VIEWS = {
    "FUNCTIONS",
    "PROCEDURES",
    "LOAD_HISTORY",
    "TABLE_STORAGE_METRICS",
    "TASK_HISTORY",
    "ALERT_HISTORY",
    "DYNAMIC_TABLE_REFRESH_HISTORY",
    "MATERIALIZED_VIEW_REFRESH_HISTORY",
}


def test_every_kind_of_statement_has_a_row():
    assert source.statement_kinds() == {kind for case in CASES for kind in case.kinds.split()}


def test_every_kind_of_object_has_a_row():
    assert source.variants("ObjectType") == {each.variant for each in THINGS}


def test_every_function_has_a_row():
    called = {name for case in CASES for name in re.findall(r"([\w$]+)\(", case.sql)}
    assert source.functions() - called == set()


def test_every_route_has_a_row():
    assert source.routes() - {route.source for route in ROUTES} == set()


def add_visitor(admin, grants):
    admin.run("CREATE OR REPLACE ROLE visiting", "GRANT ROLE visiting TO USER visitor")
    for grant in grants:
        admin.run(f"GRANT {grant} TO ROLE visiting")


@pytest.fixture
def own_server(start_server):
    server = start_server()
    with server.connect() as admin:
        admin.rows("CREATE USER visitor PASSWORD = %s DEFAULT_ROLE = visiting", [PASSWORD])
        add_visitor(admin, [])
    return server


def visit(server):
    return closing(PlainSession(server, "VISITOR", PASSWORD))


def outcome(client, sql, describe_only=False):
    """An error's number and message, or else `None` and the result as text."""
    try:
        return None, str(client.rows(sql, describe_only))
    except StatementFailed as error:
        return error.errno, str(error)


def is_refusal(number, text):
    # A script's error quotes that of its statement.
    return number in REFUSALS or (
        number is not None and bool(re.search("not authorized|Insufficient priv", text))
    )


def unmarked(text):
    return text.replace(MARK, "ABSENT").replace(MARK.lower(), "absent")


def fault_of(visitor, sql, is_open):
    number, text = first = outcome(visitor, sql)
    if not is_open and not is_refusal(number, text):
        return f"is not refused: {number} {text}"
    if number in (1003, 603):
        return f"cannot be run: {text}"
    if MARK not in sql.upper():
        return f"tells of what is hidden: {text}" if MARK in text.upper() else None
    for describe_only, (number, text) in [(False, first), (True, outcome(visitor, sql, True))]:
        if (number, unmarked(text)) != outcome(visitor, unmarked(sql), describe_only):
            return f"differs from the same statement about nothing: {text}"
    return None


@pytest.mark.parametrize("grants", [[], WAY_IN], ids=["no grant", "usage only"])
def test_without_a_grant_nothing_is_done_or_told(own_server, grants):
    (own_server.allow_dir / "hidden.csv").write_text("3,hidden line\n")
    with own_server.connect() as admin, own_server.connect() as busy:
        world.build(admin, THINGS, own_server.allow_dir)
        admin.run("EXECUTE TASK hidden_task AWAIT", "EXECUTE ALERT hidden_alert AWAIT")
        admin.run("COPY INTO hidden_twin FROM @hidden_stage")
        add_visitor(admin, grants)
        busy.run("BEGIN NAME hidden_work", world.in_full("DELETE FROM hidden_twin"))
        ids = {
            "{query}": admin.connection.cursor().execute("SELECT * FROM hidden_table").sfqid,
            "{session}": str(admin.connection.session_id),
            "{transaction}": busy.value("SELECT CURRENT_TRANSACTION()"),
        }
        before = world.state(admin)
        statements = [(world.in_full(case.sql), case.is_open) for case in CASES]
        for view in sorted(source.system_views() | OTHER_VIEWS):
            statements.append((f"SELECT * FROM {DATABASE}.information_schema.{view}", bool(grants)))
            statements.append((f"SELECT * FROM snowflake.account_usage.{view}", False))
        faults = []
        with visit(own_server) as visitor:
            for sql, is_open in statements:
                sql = re.sub(r"\{\w+\}", lambda found: ids[found[0]], sql)
                if fault := fault_of(visitor, sql, is_open):
                    faults.append(f"{sql}\n    {fault[:300]}")
            assert len(visitor.rows("SHOW DATABASES")) == len(grants) // 2
        assert not faults, "\n".join(faults)
        assert world.state(admin) == before
        assert busy.rows(world.in_full("SELECT * FROM hidden_twin")) == []


def call(server, method, path, headers, body=None):
    with requests.Session() as http:
        http.trust_env = False
        return http.request(method, server.url + path, headers=headers, json=body, timeout=30)


def succeeded(reply):
    assert reply.status_code < 500, reply.text
    return reply.ok and '"success":false' not in reply.text


def credentials(server, key_pair, user, password):
    """Headers for each way in: a key pair, a driver's session and a browser's."""
    login = {"data": {"LOGIN_NAME": user, "PASSWORD": password}}
    token = call(server, "POST", "/session/v1/login-request", {}, login).json()["data"]["token"]
    ways = [
        {"Authorization": f"Bearer {signed_token(key_pair, user)}"},
        {"Authorization": f'Snowflake Token="{token}"'},
    ]
    page = call(server, "POST", "/console/api/sign-in", {"X-Moulin-Console": "new"}, login)
    if page.ok:
        ways.append(
            {
                "X-Moulin-Console": page.json()["data"]["key"],
                "Cookie": page.headers["Set-Cookie"].split(";")[0],
            }
        )
    return ways


@pytest.mark.parametrize("grants", [[], WAY_IN], ids=["no grant", "usage only"])
def test_without_a_grant_no_route_does_or_tells_anything(own_server, key_pair, grants):
    with own_server.connect() as admin:
        world.build(admin, THINGS, own_server.allow_dir)
        add_visitor(admin, grants)
        key_pair.grant(admin)
        key_pair.grant(admin, "visitor")
        signed, in_session, *_ = as_admin = credentials(own_server, key_pair, "ADMIN", ADMIN_PASSWORD)
        as_visitor = credentials(own_server, key_pair, "VISITOR", PASSWORD)
        query = call(own_server, "POST", "/queries/v1/query-request", in_session, {"sqlText": READ})
        statement = call(own_server, "POST", "/api/v2/statements", signed, {"statement": READ})
        channel = call(own_server, "PUT", f"/v2/streaming/{CHANNEL}", signed, {})
        ids = {
            "query": query.json()["data"]["queryId"],
            "handle": statement.json()["statementHandle"],
            "continuation": channel.json()["next_continuation_token"],
        }

        def replies(route, ways):
            path = (route.path or route.source).format(**ids)
            return (call(own_server, route.method, path, headers, route.body) for headers in ways)

        before, faults = world.state(admin), []
        open_to_visitor = {Who.ANYONE, Who.ANY_USER} | ({Who.WITH_USAGE} if grants else set())
        routes = [route for route in ROUTES if route.source in source.routes()]
        for route in routes:
            for ways, allowed in [([{}], {Who.ANYONE}), (as_visitor, open_to_visitor)]:
                got = list(replies(route, ways))
                # An error may repeat the name that it was asked for.
                told = [reply.text for reply in got if MARK in reply.text.upper() and succeeded(reply)]
                if told or any(map(succeeded, got)) != (route.who in allowed):
                    faults.append(f"{route}\n    {[(reply.status_code, reply.text[:200]) for reply in got]}")
        assert world.state(admin) == before
        # So the refusals were not for a mistake in the request.
        for route in routes:
            if route.who == Who.THE_ADMINISTRATOR and not any(map(succeeded, replies(route, as_admin))):
                faults.append(f"{route}\n    fails for the administrator")
        assert not faults, "\n".join(faults)


def written_out(need, sql):
    if " ON " not in need:
        first = min(world.named_by(sql), key=lambda each: (sql + " " + each.name).index(each.name))
        need = f"{need} ON {first.short_kind} {first.written}"
    return world.in_full(need)


def give(admin, grant):
    admin.run(f"GRANT {grant} TO ROLE visiting" + " COPY CURRENT GRANTS" * grant.startswith("OWNERSHIP"))


def take(admin, grant):
    if grant.startswith("OWNERSHIP"):
        admin.run(f"GRANT {grant} TO ROLE accountadmin REVOKE CURRENT GRANTS")
    else:
        admin.run(f"REVOKE {grant} FROM ROLE visiting")


@pytest.mark.timeout(400)
def test_the_least_privileges_suffice_and_none_can_be_spared(own_server):
    faults = []
    with closing(PlainSession(own_server)) as admin, visit(own_server) as visitor:
        for case in [case for case in CASES if case.needs]:
            # The role goes first, which leaves what it owned to the administrator.
            add_visitor(admin, [])
            world.build(admin, world.named_by(" ".join([case.sql, *case.needs])), own_server.allow_dir)
            sql, needs = world.in_full(case.sql), [written_out(need, case.sql) for need in case.needs]
            for grant in WAY_IN + needs:
                give(admin, grant)
            for spared in needs:
                take(admin, spared)
                if not is_refusal(*(result := outcome(visitor, sql))) and "no privileges" not in result[1]:
                    faults.append(f"{sql}\n    without {spared}: {result}")
                    break
                give(admin, spared)
            else:
                if (result := outcome(visitor, sql))[0] is not None:
                    faults.append(f"{sql}\n    with {needs}: {result}")
    assert not faults, "\n".join(faults)
