"""Credentials and storage integrations. Every source of credentials is a mock on loopback."""

import base64
import json
import ssl
from datetime import timedelta
from urllib.parse import parse_qs, parse_qsl, urlencode, urlsplit

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding

from harness import eventually
from harness.services.aws import KEY_ID, SECRET_KEY
from harness.services.azure import ACCOUNT
from harness.services.certificates import Authority
from harness.services.proxy import Reply

pytestmark = pytest.mark.connector4

WRONG_KEYS = f"CREDENTIALS = (AWS_KEY_ID = '{KEY_ID}' AWS_SECRET_KEY = 'hunter2' AWS_TOKEN = 'hunter2')"


def integration(name, provider, options, allowed="'*'"):
    return (
        f"CREATE STORAGE INTEGRATION {name} TYPE = EXTERNAL_STAGE STORAGE_PROVIDER = '{provider}' "
        f"ENABLED = TRUE STORAGE_ALLOWED_LOCATIONS = ({allowed}) {options}"
    )


def json_reply(**fields):
    return Reply(200, json.dumps(fields).encode(), {"Content-Type": "application/json"})


@pytest.fixture
def own_client(start_server):
    """Starts a server with an environment of its own, and gives a session in a database there."""

    def start(**environment):
        client = start_server(environment).connect()
        client.run("CREATE DATABASE d", "CREATE TABLE t (n INT)")
        return client

    return start


def test_statements_about_integrations(client, database):
    name = f"{database}_I"
    options = "STORAGE_AWS_ROLE_ARN = 'arn:aws:iam::1:role/r' COMMENT = 'first'"
    client.run(integration(name, "S3", options, "'s3://a/', 's3://b/in/'"))
    client.run(
        f"ALTER STORAGE INTEGRATION {name} SET ENABLED = FALSE STORAGE_BLOCKED_LOCATIONS = ('s3://a/x/')"
    )
    [shown] = client.rows(f"SHOW STORAGE INTEGRATIONS LIKE '{name}'")
    assert shown[:5] == (name, "EXTERNAL_STAGE", "STORAGE", "false", "first")
    assert client.rows(f"SHOW NOTIFICATION INTEGRATIONS LIKE '{name}'") == []
    assert client.rows(f"DESC INTEGRATION {name}")[1:5] == [
        ("STORAGE_PROVIDER", "String", "S3", ""),
        ("STORAGE_ALLOWED_LOCATIONS", "List", "s3://a/,s3://b/in/", "[]"),
        ("STORAGE_BLOCKED_LOCATIONS", "List", "s3://a/x/", "[]"),
        ("STORAGE_AWS_ROLE_ARN", "String", "arn:aws:iam::1:role/r", ""),
    ]
    client.run(*[f"ALTER INTEGRATION {name} UNSET ENABLED, STORAGE_BLOCKED_LOCATIONS, COMMENT"] * 2)
    assert client.rows(f"SHOW INTEGRATIONS LIKE '{name}'")[0][3:5] == ("true", None)
    for statement, reason in [
        (f"ALTER INTEGRATION {name} UNSET COLOUR", "COLOUR"),
        (f"ALTER INTEGRATION {name} UNSET STORAGE_ALLOWED_LOCATIONS", "needs STORAGE_ALLOWED_LOCATIONS"),
        (f"ALTER INTEGRATION {name} SET STORAGE_BLOCKED_LOCATIONS = ('s3://a/x/,s3://a/y/')", "one URL"),
        (f"ALTER INTEGRATION {name} SET STORAGE_BLOCKED_LOCATIONS = ('gcs://a/')", "not in the cloud"),
        (f"DROP NOTIFICATION INTEGRATION {name}", "is a STORAGE INTEGRATION"),
        (integration(name, "S3", ""), "already exists"),
    ]:
        assert reason in client.error(statement).msg
    client.run(f"DROP INTEGRATION {name}", f"DROP STORAGE INTEGRATION IF EXISTS {name}")
    assert "does not exist" in client.error(f"DESC INTEGRATION {name}").msg


def test_an_integration_reaches_only_its_locations(client, database, minio):
    bucket, name = minio.bucket(), f"{database}_I"
    for key in ["in/a.csv", "in/hr/b.csv", "inbox/c.csv"]:
        bucket.put(key, "1\n")
    options = (
        f"ENDPOINT = '{minio.url}' {minio.credentials_sql} STORAGE_BLOCKED_LOCATIONS = ('{bucket.url}in/hr/')"
    )
    client.run(integration(name, "S3", options, f"'{bucket.url}in/'"), "CREATE TABLE t (n INT)")
    stage = f"CREATE STAGE s STORAGE_INTEGRATION = {name} URL = '{bucket.url}"
    client.run(f"{stage}in/'")
    assert [row["file"] for row in client.dicts("COPY INTO t FROM @s")] == [f"{bucket.url}in/a.csv"]
    for statement in [
        *(f"{stage}{path}'" for path in ["", "inbox/", "in/hr/", "in/../inbox/"]),
        f"ALTER STAGE s SET URL = '{bucket.url}inbox/'",
        "LIST @s/hr/",
        "COPY INTO t FROM @s FILES = ('hr/b.csv')",
        f"COPY INTO t FROM '{bucket.url}inbox/' STORAGE_INTEGRATION = {name}",
    ]:
        assert "not allowed by the storage integration" in client.error(statement).msg, statement
    assert "'ENDPOINT'" in client.error(f"ALTER STAGE s SET ENDPOINT = '{minio.url}'").msg

    client.run(f"ALTER INTEGRATION {name} SET STORAGE_ALLOWED_LOCATIONS = ('{bucket.url}inbox/')")
    assert "not allowed" in client.error("LIST @s").msg
    client.run(f"ALTER INTEGRATION {name} SET ENABLED = FALSE")
    assert "is disabled" in client.error("LIST @s").msg


@pytest.mark.parametrize("holder", ["stage", "integration", "sas"])
def test_credentials_rotate_under_a_running_pipe(client, database, minio, azurite, holder):
    bucket, wrong, altered = minio.bucket(), WRONG_KEYS, "STAGE s"
    if holder == "sas":
        bucket = azurite.container()
        wrong = f"CREDENTIALS = (AZURE_SAS_TOKEN = '?{azurite.sas(lifetime=timedelta(hours=-1))}')"
    stage = bucket.stage_sql()
    if holder == "integration":
        client.run(integration(f"{database}_I", "S3", f"ENDPOINT = '{minio.url}' {minio.credentials_sql}"))
        stage, altered = (
            f"URL = '{bucket.url}' STORAGE_INTEGRATION = {database}_I",
            f"INTEGRATION {database}_I",
        )
    client.run("CREATE TABLE t (n INT)", f"CREATE STAGE s {stage}", "CREATE PIPE p AS COPY INTO t FROM @s")
    bucket.put("a.csv", "7\n")
    client.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE", "ALTER PIPE p REFRESH")
    client.run(f"ALTER {altered} SET {wrong}", "ALTER PIPE p SET PIPE_EXECUTION_PAUSED = FALSE")
    eventually(lambda: "HTTP 40" in client.value("SELECT SYSTEM$PIPE_STATUS('p')"), True)
    client.run(f"ALTER {altered} SET {bucket.credentials_sql}")
    eventually(lambda: client.rows("SELECT n FROM t"), [(7,)])


def test_no_secret_is_shown_or_logged(start_server, minio, azurite, fault_proxy):
    server = start_server({"MOULIN_LOG": "debug"})
    client, bucket, container = server.connect(), minio.bucket(), azurite.container()
    outage = fault_proxy(azurite.url)
    outage.down()
    sas = "CREDENTIALS = (AZURE_SAS_TOKEN = 'sv=2020-10-02&sig=hunter2')"
    client.run(
        "CREATE DATABASE d",
        "CREATE TABLE t (n INT)",
        f"CREATE STAGE s URL = '{bucket.url}' ENDPOINT = '{minio.url}' {WRONG_KEYS}",
        f"CREATE STAGE a URL = '{container.url}' ENDPOINT = '{container.endpoint}' {sas}",
        f"CREATE STAGE down URL = '{container.url}' ENDPOINT = '{outage.url}' {sas}",
        integration("i", "S3", WRONG_KEYS),
        integration("z", "AZURE", sas),
    )
    asked = ["SHOW STAGES", "DESC STAGE s", "DESC STAGE a", "SHOW INTEGRATIONS"]
    shown = str([client.rows(sql) for sql in [*asked, "DESC INTEGRATION i", "DESC INTEGRATION z"]])
    assert KEY_ID in shown
    for refused in [
        *(f"LIST @{stage}" for stage in ["s", "a", "down"]),
        f"COPY INTO t FROM '{bucket.url}' ENDPOINT = '{minio.url}' {WRONG_KEYS}",
        f"COPY INTO t FROM @s {WRONG_KEYS}",
        "ALTER STAGE s SET CREDENTIALS = 'hunter2'",
        "ALTER STAGE s SET CREDENTIALS = (AWS_KEY_ID = 'k' AWS_SECRET_KEY = ('hunter2'))",
        "ALTER STAGE s SET CREDENTIALS = (AWS_SECRET_KEY 'hunter2')",
        "ALTER STAGE s SET CREDENTIALS = (AWS_SECRET_KEY = 'hunter2)",
        "ALTER STAGE s SET ENCRYPTION = (MASTER_KEY = 'hunter2')",
        "ALTER STAGE s SET ENDPOINT = 'http://key:hunter2@127.0.0.1'",
        "ALTER STAGE a SET CREDENTIALS = (AZURE_SAS_TOKEN = 'hunter2')",
        f"ALTER STAGE a SET URL = '{container.url}?sig=hunter2'",
    ]:
        shown += client.error(refused).msg
    assert "hunter2" not in shown
    assert [line for line in server.log().splitlines() if "hunter2" in line] == []


def test_the_servers_aws_identity_serves_only_integrations(own_client, aws, http_mock, fault_proxy):
    keys = {"AccessKeyId": "container-key", "SecretAccessKey": SECRET_KEY, "Token": "t"}
    container = http_mock(lambda _: json_reply(**keys, Expiration="2099-01-01T00:00:00Z"))
    s3, sts, bucket = fault_proxy(aws.url), fault_proxy(aws.url), aws.bucket()
    client = own_client(AWS_CONTAINER_CREDENTIALS_FULL_URI=container.url, AWS_ENDPOINT_URL_STS=sts.url)
    client.run(f"CREATE STAGE s URL = '{bucket.url}' ENDPOINT = '{s3.url}'", "LIST @s")
    assert ({request.headers["Authorization"] for request in s3.requests}, container.requests) == ({None}, [])
    assert "storage integration" in client.error("ALTER STAGE s SET CREDENTIALS = (AWS_ROLE = 'arn:r')").msg

    client.run(integration("i", "S3", f"ENDPOINT = '{s3.url}'"), "ALTER STAGE s SET STORAGE_INTEGRATION = i")
    client.run("LIST @s")
    assert "Credential=container-key/" in s3.requests[-1].headers["Authorization"]

    role = "arn:aws:iam::123456789012:role/loader"
    client.run(f"ALTER INTEGRATION i SET STORAGE_AWS_ROLE_ARN = '{role}' STORAGE_AWS_EXTERNAL_ID = 'outside'")
    client.run("LIST @s", "LIST @s")
    [assumption] = sts.requests
    asked = dict(parse_qsl(assumption.body.decode()))
    assert (asked["Action"], asked["RoleArn"], asked["ExternalId"]) == ("AssumeRole", role, "outside")
    assert "Credential=container-key/" in assumption.headers["Authorization"]
    assert "Credential=ASIA" in s3.requests[-1].headers["Authorization"]


def test_entra_signs_in_an_application_or_the_servers_identity(
    own_client, azurite, http_mock, fault_proxy, tmp_path
):
    authority, tls = Authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (tmp_path / "authority.pem").write_text(authority.certificate)
    (tmp_path / "server.pem").write_text("".join(authority.issue()))
    tls.load_cert_chain(tmp_path / "server.pem")

    def issue(request):
        if parse_qs(request.body.decode())["client_secret"] != ["right"]:
            return Reply(401, b'{"error_description": "AADSTS7000215: Invalid client secret"}')
        return json_reply(
            token_type="Bearer", access_token="application", expires_in=3600, ext_expires_in=3600
        )

    entra = http_mock(issue, tls)
    managed = http_mock(
        lambda _: json_reply(
            token_type="Bearer", access_token="managed", expires_on="4070908800", resource="r"
        )
    )
    container, blobs, tokens = azurite.container(), fault_proxy(azurite.url, tls), []
    container.put("a.csv", "7\n")

    def exchange_token_for_sas(request):
        tokens.append(request.headers["Authorization"])
        del request.headers["Authorization"]
        url = urlsplit(request.path)
        request.path = f"{url.path}?{urlencode(parse_qsl(url.query) + parse_qsl(azurite.sas()))}"
        return blobs.forward(request)

    blobs.answer = exchange_token_for_sas
    client = own_client(
        SSL_CERT_FILE=str(tmp_path / "authority.pem"),
        AZURE_AUTHORITY_HOST=entra.url,
        IDENTITY_ENDPOINT=managed.url,
        IDENTITY_HEADER="header",
    )
    client.run(integration("i", "AZURE", f"AZURE_TENANT_ID = 'tenant' ENDPOINT = '{blobs.url}/{ACCOUNT}'"))
    client.run(f"CREATE STAGE s URL = '{container.url.replace('.blob.', '.dfs.')}' STORAGE_INTEGRATION = i")
    client.run("COPY INTO t FROM @s")
    assert (client.value("SELECT n FROM t"), set(tokens), len(managed.requests)) == (7, {"Bearer managed"}, 1)

    rotate = "ALTER INTEGRATION i SET CREDENTIALS = (AZURE_CLIENT_ID = 'app' AZURE_CLIENT_SECRET = '{}')"
    client.run(rotate.format("wrong"))
    assert "AADSTS7000215" in client.error("LIST @s").msg
    client.run(rotate.format("right"), "LIST @s")
    assert (tokens[-1], entra.requests[-1].path) == ("Bearer application", "/tenant/oauth2/v2.0/token")


def test_a_google_service_account_signs_its_requests(own_client, gcs, fault_proxy, key_pair, tmp_path):
    def key_file(account):
        fields = {"type": "service_account", "private_key_id": "1", "private_key": key_pair.private_pem}
        return json.dumps({**fields, "client_email": account})

    def signer():
        client.run("LIST @s")
        parts = proxy.requests[-1].headers["Authorization"].removeprefix("Bearer ").split(".")
        _, claims, signature = (base64.urlsafe_b64decode(part + "==") for part in parts)
        public_key = serialization.load_der_public_key(base64.b64decode(key_pair.public_base64))
        public_key.verify(signature, ".".join(parts[:2]).encode(), padding.PKCS1v15(), hashes.SHA256())
        return json.loads(claims)["iss"]

    (tmp_path / "key.json").write_text(key_file("server@example.test"))
    bucket, proxy = gcs.bucket(), fault_proxy(gcs.url)
    client = own_client(GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path / "key.json"))
    client.run(f"CREATE STAGE s {bucket.stage_sql(endpoint=proxy.url)}", "LIST @s")
    assert proxy.requests[-1].headers["Authorization"] is None
    client.run(
        integration("i", "GCS", f"ENDPOINT = '{proxy.url}'"), "ALTER STAGE s SET STORAGE_INTEGRATION = i"
    )
    assert signer() == "server@example.test"
    own = key_file("own@example.test")
    client.run(f"ALTER INTEGRATION i SET CREDENTIALS = (GCP_SERVICE_ACCOUNT_KEY = $${own}$$)")
    assert signer() == "own@example.test"
