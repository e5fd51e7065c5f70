"""A client of the Snowpipe Streaming REST API, as Snowflake's reference and tutorial describe it."""

import base64
import hashlib
import json
import time
from collections.abc import Iterable
from typing import Any

import jwt
import requests

from harness.clients import ACCOUNT, KeyPair
from harness.server import WAIT_SECONDS, Server


def signed_token(key_pair: KeyPair, user: str = "ADMIN") -> str:
    digest = base64.b64encode(hashlib.sha256(base64.b64decode(key_pair.public_base64)).digest()).decode()
    subject, now = f"{ACCOUNT.upper()}.{user}", int(time.time())
    claims = {"sub": subject, "iss": f"{subject}.SHA256:{digest}", "iat": now, "exp": now + 3600}
    return jwt.encode(claims, key_pair.private_pem, "RS256")


def ndjson(rows: Iterable[Any]) -> bytes:
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


class Streamer:
    """Holds a scoped token. Its paths are below one schema, and follow the server from port to port."""

    def __init__(self, server: Server, key_pair: KeyPair, database: str, user: str = "ADMIN") -> None:
        self.server = server
        self.schema = f"databases/{database}/schemas/PUBLIC"
        self.http = requests.Session()
        self.http.trust_env = False
        self.token = signed_token(key_pair, user)
        host = self.call("GET", "/v2/streaming/hostname").text
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "scope": host}
        exchanged = self.call("POST", "/oauth/token", data=form)
        exchanged.raise_for_status()
        self.token = exchanged.text

    def call(self, method: str, path: str, **given: Any) -> requests.Response:
        headers = {"Authorization": f"Bearer {self.token}", **given.pop("headers", {})}
        return self.http.request(
            method, self.server.url + path, headers=headers, timeout=WAIT_SECONDS, **given
        )

    def channel(self, method: str, pipe: str, channel: str, **body: Any) -> requests.Response:
        return self.call(method, f"/v2/streaming/{self.schema}/pipes/{pipe}/channels/{channel}", json=body)

    def open(self, pipe: str, channel: str, **body: Any) -> tuple[str, dict[str, Any]]:
        """The continuation token and the channel's status."""
        reply = self.channel("PUT", pipe, channel, **body)
        reply.raise_for_status()
        return reply.json()["next_continuation_token"], reply.json()["channel_status"]

    def post_rows(
        self, below: str, rows: bytes, encoding: str | None = None, **query: Any
    ) -> requests.Response:
        headers = {"Content-Type": "application/x-ndjson", "Content-Encoding": encoding}
        return self.call(
            "POST", f"/v2/streaming/data/{self.schema}/{below}/rows", data=rows, params=query, headers=headers
        )

    def append(
        self, pipe: str, channel: str, token: str, rows: bytes, offset: object = None
    ) -> requests.Response:
        return self.post_rows(
            f"pipes/{pipe}/channels/{channel}", rows, continuationToken=token, endOffsetToken=offset
        )

    def statuses(self, pipe: str, *channels: str) -> dict[str, dict[str, Any]]:
        path = f"/v2/streaming/{self.schema}/pipes/{pipe}:bulk-channel-status"
        return dict(self.call("POST", path, json={"channel_names": channels}).json()["channel_statuses"])
