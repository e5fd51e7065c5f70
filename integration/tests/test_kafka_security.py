"""Logging in to Apache Kafka, and what an integration may and may not say."""

import base64
import json
import time
from urllib.parse import parse_qs

import jwt
import pytest

from harness import eventually
from harness.kafka_pipes import KafkaPipe
from harness.pipes import expect, numbers, status
from harness.server import HOST
from harness.services.aws import CREDENTIALS, SECRET_KEY
from harness.services.certificates import Authority
from harness.services.kafka import PASSWORD, USER
from harness.services.proxy import Reply

pytestmark = pytest.mark.connector4


def properties(**given):
    pairs = ", ".join(f"'{name.replace('_', '.')}' = '{value}'" for name, value in given.items())
    return f"PROPERTIES = ({pairs})"


def secured(client, kafka, port, options="", **given):
    trusting = properties(**{"ssl_ca_pem": kafka.authority.certificate, **given})
    pipe = KafkaPipe(client, kafka, f"{trusting} {options}", f"{HOST}:{port}")
    pipe.send(1)
    pipe.create()
    return pipe


def stalls_on(client, words):
    eventually(lambda: words if words in (error := status(client).get("error", "")) else error, words)
    assert numbers(client) == []


def everything_shown(server, pipe):
    statements = ["SHOW INTEGRATIONS", f"DESC INTEGRATION {pipe.topic}", "SHOW PIPES"]
    return repr([*map(pipe.client.rows, statements), status(pipe.client), server.log()])


def test_tls_with_a_client_certificate(server, client, kafka):
    key, certificate = kafka.authority.issue()
    pipe = secured(client, kafka, kafka.tls_port, ssl_key_pem=key, ssl_certificate_pem=certificate)
    expect(client, [1])
    assert key.splitlines()[1] not in everything_shown(server, pipe)


def test_a_broker_of_another_authority_is_not_trusted(client, kafka):
    secured(client, kafka, kafka.tls_port, ssl_ca_pem=Authority().certificate)
    stalls_on(client, "certificate verify failed")


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "scram-sha-512"])
def test_a_password_is_mended_in_place(server, client, kafka, mechanism):
    login = {"sasl_mechanism": mechanism, "sasl_username": USER, "ssl_ca_pem": kafka.authority.certificate}
    pipe = secured(client, kafka, kafka.sasl_port, **login, sasl_password="an-old-password")
    stalls_on(client, "Authentication failed")
    assert "an-old-password" not in everything_shown(server, pipe)
    client.run(f"ALTER INTEGRATION {pipe.topic} SET {properties(**login, sasl_password=PASSWORD)}")
    expect(client, [1])
    eventually(lambda: status(client)["executionState"], "RUNNING")
    assert PASSWORD not in everything_shown(server, pipe)


def test_oauth_tokens_are_fetched_and_renewed(server, client, kafka, http_mock):
    def grant(request):
        claims = {"sub": "pipe", "scope": parse_qs(request.body.decode())["scope"][0], "exp": time.time() + 3}
        token = jwt.encode(claims, None, "none")
        return Reply(200, json.dumps({"access_token": token, "expires_in": 3}).encode())

    issuer = http_mock(lambda _: Reply(401))
    pipe = secured(
        client,
        kafka,
        kafka.sasl_port,
        sasl_mechanism="OAUTHBEARER",
        sasl_oauthbearer_method="oidc",
        sasl_oauthbearer_token_endpoint_url=f"{issuer.url}/token",
        sasl_oauthbearer_client_id="moulin",
        sasl_oauthbearer_client_secret="a-client-secret",
        sasl_oauthbearer_scope="read",
        sasl_oauthbearer_extensions="logicalCluster=one, identityPoolId=two",
    )
    stalls_on(client, "OAuth server: it answered 401")
    issuer.answer = grant
    expect(client, [1])
    assert (
        base64.b64decode(issuer.requests[-1].headers["Authorization"].split()[1]) == b"moulin:a-client-secret"
    )
    # The broker ends each session with its token, and both of the pipe's clients renew at half time.
    enough = len(issuer.requests) + 6
    eventually(lambda: len(issuer.requests) >= enough, True)
    pipe.send(2)
    expect(client, [1, 2])
    assert "a-client-secret" not in everything_shown(server, pipe)


def test_an_msk_token_reaches_the_broker(server, client, kafka):
    """Only Amazon's brokers can check one. A unit test holds its signature to that of Amazon's library."""
    pipe = secured(client, kafka, kafka.sasl_port, f"AWS_MSK_REGION = 'eu-west-1' {CREDENTIALS}")
    stalls_on(client, "invalid_token")
    assert SECRET_KEY not in everything_shown(server, pipe)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        *(
            (properties(**{name: "hush"}), name)
            for name in [
                "enable.auto.commit",
                "auto.offset.reset",
                "isolation.level",
                "group.id",
                "plugin.library.paths",
                "ssl.engine.location",
                "ssl.providers",
                "sasl.kerberos.kinit.cmd",
                "sasl.jaas.config",
                "enable.metrics.push",
                "debug",
            ]
        ),
        (properties(sasl_mechanism="GSSAPI"), "must be one of"),
        (properties(sasl_mechanism="PLAIN", sasl_password="hush"), "sasl.username"),
        (properties(security_protocol="plaintext", sasl_password="hush"), "SASL_SSL"),
        (properties(security_protocol="plaintext", ssl_key_pem="hush"), "SSL"),
        (properties(fetch_max_bytes="many"), "fetch.max.bytes"),
        ("PROPERTIES = ('sasl.password', 'hush')", "takes the form"),
        ("PROPERTIES = ('sasl.password' = ('hush'))", "takes the form"),
        (f"SCHEMA_REGISTRY_URL = 'http://user:hush@{HOST}:1'", "without a user name"),
        (f"SCHEMA_REGISTRY_URL = 'http://{HOST}:1/?token=hush'", "or query"),
        (
            f"SCHEMA_REGISTRY_URL = 'http://{HOST}:1' SCHEMA_REGISTRY_CREDENTIALS = 'user:hush'",
            "takes the form",
        ),
    ],
)
def test_unsafe_or_senseless_settings_are_refused_without_being_quoted(client, options, complaint):
    message = client.error(f"CREATE KAFKA INTEGRATION k BOOTSTRAP_SERVERS = '{HOST}:1' {options}").msg
    assert complaint in message
    assert "hush" not in message
