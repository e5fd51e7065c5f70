"""External OAuth, with a real OpenID Connect provider. Tokens that it would never issue come from PyJWT."""

import json
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from snowflake.connector import Error

from harness import KeyPair, eventually
from harness.command import moulin
from harness.services.oidc import AUDIENCE, CLIENT
from harness.services.proxy import Reply
from harness.visitor import Visitor

GONE, BAD_TOKEN, NOT_IN_TOKEN, EXPIRED = 390111, 390303, 390317, 390318
ROLES = ["oauth_reader", "oauth_writer"]


@pytest.fixture
def trust(client, database):
    """Creates the integration. Its user has ACCOUNTADMIN and `ROLES`, of which the writer can insert."""

    def create(issuer, **options):
        usual = {"TYPE": "CUSTOM", "ISSUER": f"'{issuer}'", "AUDIENCE_LIST": f"('{AUDIENCE}')"}
        usual |= {"TOKEN_USER_MAPPING_CLAIM": "'sub'", "SNOWFLAKE_USER_MAPPING_ATTRIBUTE": "'LOGIN_NAME'"}
        listed = " ".join(f"EXTERNAL_OAUTH_{key} = {value}" for key, value in (usual | options).items())
        client.run(
            f"CREATE OR REPLACE SECURITY INTEGRATION oauth_test TYPE = EXTERNAL_OAUTH ENABLED = TRUE {listed}"
        )

    client.run(
        "CREATE TABLE t (n INT)",
        f"""CREATE USER oauth_user LOGIN_NAME = {CLIENT} TYPE = SERVICE EMAIL = 'Pipe@example.com'
            DEFAULT_ROLE = oauth_writer DEFAULT_NAMESPACE = {database}.public""",
        "GRANT ROLE accountadmin TO USER oauth_user",
    )
    for role, privilege in zip(ROLES, ["SELECT", "INSERT"], strict=True):
        client.run(f"CREATE ROLE {role}", f"GRANT ROLE {role} TO USER oauth_user")
        grants = [f"USAGE ON DATABASE {database}", "USAGE ON SCHEMA public", f"{privilege} ON TABLE t"]
        client.run(*(f"GRANT {grant} TO ROLE {role}" for grant in grants))
    yield create
    client.run(
        "DROP INTEGRATION IF EXISTS oauth_test", "DROP USER oauth_user", *(f"DROP ROLE {r}" for r in ROLES)
    )


@pytest.fixture
def provider(oidc, trust):
    found = oidc.discover()
    trust(found["issuer"], JWS_KEYS_URL=f"'{found['jwks_uri']}'")
    return oidc


def connect(server, token, **options):
    return server.connect(user=CLIENT, authenticator="oauth", token=token, **options)


def code_of(server, token):
    return Visitor(server).code("", AUTHENTICATOR="OAUTH", TOKEN=token)


def forge(key, algorithm="RS256", key_id=None, **claims):
    # Only connector 4.x has PyJWT beside it.
    import jwt

    usual = {"iss": "issuer", "aud": AUDIENCE, "sub": CLIENT, "exp": time.time() + 600}
    claims = usual | {"scp": ["session:role:oauth_reader"]} | claims
    present = {name: claim for name, claim in claims.items() if claim is not None}
    return jwt.encode(present, key, algorithm, {"kid": key_id} if key_id else None)


def test_a_token_gives_its_user_the_roles_in_its_scopes_and_no_other(server, client, provider):
    token = provider.token("session:role:oauth_reader email")
    with connect(server, token) as session:
        assert session.rows("SELECT CURRENT_USER(), CURRENT_ROLE(), COUNT(*) FROM t") == [
            ("OAUTH_USER", "OAUTH_READER", 0)
        ]
        assert session.error("USE ROLE oauth_writer").errno == NOT_IN_TOKEN
        session.run("USE SECONDARY ROLES ALL")
        assert session.error("INSERT INTO t VALUES (1)").errno == 3001
        assert session.error("ALTER USER ADD PAT wider ROLE_RESTRICTION = 'accountadmin'").errno == 3001
    with pytest.raises(Error, match="not allowed by this session's token"):
        connect(server, token, role="oauth_writer")
    visitor = Visitor(server)
    assert visitor.call_api(token, "SELECT CURRENT_ROLE()")[1]["data"] == [["OAUTH_READER"]]
    assert visitor.code("ADMIN", AUTHENTICATOR="OAUTH", TOKEN=token) == BAD_TOKEN
    assert code_of(server, provider.token("session:role:oauth_reader", "urn:another:service")) == BAD_TOKEN
    for scope in ["email", "session:role-any", "session:role:accountadmin"]:
        assert code_of(server, provider.token(scope)) == NOT_IN_TOKEN

    login = visitor.log_in(CLIENT, AUTHENTICATOR="OAUTH", TOKEN=token)
    client.run("ALTER SECURITY INTEGRATION oauth_test SET COMMENT = 'harmless'")
    assert visitor.query(login, "SELECT 1")["success"]
    client.run("ALTER SECURITY INTEGRATION oauth_test SET ENABLED = FALSE")
    assert int(visitor.query(login, "SELECT 1")["code"]) == GONE
    assert code_of(server, token) == BAD_TOKEN


@pytest.mark.connector4
def test_the_command_line_signs_in_with_a_token(server, provider):
    command = [server.binary, "sql", "--url", server.url, "-o", "csv", "-q", "SELECT CURRENT_ROLE() AS r"]
    token = {"MOULIN_TOKEN": provider.token("session:role:oauth_reader")}
    assert moulin(*command, "--oauth", environment=token).stdout == "R\nOAUTH_READER\n"
    moulin(*command, "--oauth", "--role", "oauth_writer", environment=token, status=4)
    moulin(*command, environment=token, status=4)


@pytest.mark.connector4
def test_any_role_mode_stays_within_the_blocked_and_allowed_lists(server, client, provider):
    def roles(setting):
        client.run(f"ALTER SECURITY INTEGRATION oauth_test SET EXTERNAL_OAUTH_{setting}")
        with connect(server, token) as session:
            current, usable = session.rows("SELECT CURRENT_ROLE(), CURRENT_AVAILABLE_ROLES()")[0]
            active = [role for role in everything if session.value(f"SELECT IS_ROLE_IN_SESSION('{role}')")]
            assert [role for role in everything if role in json.loads(usable)] == active
            return current, active

    token = provider.token("session:role-any")
    everything = reader, writer, _, system = ["OAUTH_READER", "OAUTH_WRITER", "ACCOUNTADMIN", "SYSADMIN"]
    assert roles("ANY_ROLE_MODE = ENABLE") == (writer, [reader, writer, system])
    assert roles("BLOCKED_ROLES_LIST = ('oauth_writer')") == ("PUBLIC", [reader, system])
    assert roles("ALLOWED_ROLES_LIST = ('public', 'oauth_reader', 'accountadmin')") == ("PUBLIC", [reader])
    unblock = "EXTERNAL_OAUTH_ADD_PRIVILEGED_ROLES_TO_BLOCKED_LIST"
    client.run(f"ALTER ACCOUNT SET {unblock} = FALSE")
    try:
        assert code_of(server, provider.token("session:role:accountadmin")) is None
    finally:
        client.run(f"ALTER ACCOUNT UNSET {unblock}")
    client.run("ALTER INTEGRATION oauth_test SET EXTERNAL_OAUTH_ANY_ROLE_MODE = ENABLE_FOR_PRIVILEGE")
    assert code_of(server, token) == NOT_IN_TOKEN
    client.run("GRANT USE_ANY_ROLE ON INTEGRATION oauth_test TO ROLE oauth_reader")
    assert code_of(server, token) is None


@pytest.mark.connector4
def test_keys_are_cached_and_a_rotation_is_followed(server, provider):
    former = provider.token("session:role:public")
    assert code_of(server, former) is None
    provider.kill()
    assert code_of(server, former) is None
    provider.start()
    latest = provider.token("session:role:public")
    eventually(lambda: code_of(server, latest), None)
    assert code_of(server, former) == BAD_TOKEN


@pytest.mark.connector4
def test_only_a_genuine_current_token_for_a_known_user_counts(server, client, trust, key_pair):
    trust("issuer", RSA_PUBLIC_KEY=f"'{key_pair.public_base64}'")
    key = key_pair.private_pem
    for token, code in [
        (forge(key), None),
        (forge(key, "RS512", aud=["other", AUDIENCE], scp=None, scope="a,SESSION:ROLE:PUBLIC"), None),
        (forge(key, exp=time.time() - 1), EXPIRED),
        (forge(key, exp=None), BAD_TOKEN),
        (forge(key, nbf=time.time() + 600), BAD_TOKEN),
        (forge(key, aud=None), BAD_TOKEN),
        (forge(key, iss="issuer/"), BAD_TOKEN),
        (forge(key, sub="nobody"), BAD_TOKEN),
        (forge(KeyPair().private_pem, exp=time.time() - 1), BAD_TOKEN),
        (forge(key_pair.public_base64, "HS256"), BAD_TOKEN),
        (forge(None, "none"), BAD_TOKEN),
        ("opaque", BAD_TOKEN),
    ]:
        assert code_of(server, token) == code, token
    causes = "SELECT error_message FROM TABLE(information_schema.login_history(RESULT_LIMIT => 12))"
    assert ("Invalid OAuth access token: its audience is not in the integration's list.",) in client.rows(
        causes
    )

    by_email = {
        "TOKEN_USER_MAPPING_CLAIM": "('upn', 'email')",
        "SNOWFLAKE_USER_MAPPING_ATTRIBUTE": "EMAIL_ADDRESS",
    }
    trust("issuer", RSA_PUBLIC_KEY_2=f"'{key_pair.public_base64}'", **by_email)
    token = forge(key, email="pipe@EXAMPLE.com")
    assert [code_of(server, token), code_of(server, forge(key))] == [None, BAD_TOKEN]
    client.run("CREATE USER oauth_twin EMAIL = 'pipe@example.com'")
    assert code_of(server, token) == BAD_TOKEN
    client.run("DROP USER oauth_twin")


@pytest.mark.connector4
def test_unknown_keys_do_not_flood_their_server_and_a_bad_answer_lets_nobody_in(server, trust, http_mock):
    import jwt

    key = ec.generate_private_key(ec.SECP256R1())
    published = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "a"}
    document = json.dumps({"keys": [{"kty": "novel"}, published]}).encode()
    answers = {
        "/keys": Reply(200, document),
        "/moved": Reply(302, headers={"Location": "/keys"}),
        "/huge": Reply(200, document + b" " * (2 << 20)),
    }
    mock = http_mock(lambda request: answers[request.path])
    trust("issuer", JWS_KEYS_URL=f"'{mock.url}/keys'")
    started = time.monotonic()
    assert code_of(server, forge(key, "ES256", "a")) is None
    assert {code_of(server, forge(key, "ES256", f"unknown {number}")) for number in range(20)} == {BAD_TOKEN}
    assert len(mock.requests) <= 1 + (time.monotonic() - started) / 2
    for path in ["/moved", "/huge"]:
        trust("issuer", JWS_KEYS_URL=f"'{mock.url}{path}'")
        assert Visitor(server).call_api(forge(key, "ES256", "a"), "SELECT 1")[0] == 503
