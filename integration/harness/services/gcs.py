"""fake-gcs-server, which stands in for the JSON API of Google Cloud Storage."""

import json
import urllib.request
import uuid
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from harness.server import HOST
from harness.services.process import Service


class FakeGcs(Service):
    """It asks for no credentials, and forgets everything when it stops."""

    name = "gcs"

    def command(self) -> Sequence[str | Path]:
        options = ["-scheme", "http", "-host", HOST, "-port", str(self.port), "-backend", "memory"]
        return [self.home() / "fake-gcs-server", *options, "-external-url", self.url, "-log-level", "error"]

    def request(self, path: str, body: bytes | None = None) -> bytes:
        headers = {"Content-Type": "application/octet-stream"}
        with urllib.request.urlopen(urllib.request.Request(self.url + path, body, headers)) as reply:
            return bytes(reply.read())

    def bucket(self) -> "GcsBucket":
        """A new, empty bucket."""
        name = f"g{uuid.uuid4().hex[:12]}"
        self.request("/storage/v1/b", json.dumps({"name": name}).encode())
        return GcsBucket(self, name)


class GcsBucket:
    """Has the methods of `aws.Bucket`."""

    def __init__(self, service: FakeGcs, name: str) -> None:
        self.service = service
        self.name = name
        self.url = f"gcs://{name}/"
        self.endpoint = service.url
        self.credentials_sql = ""

    def stage_sql(self, path: str = "", endpoint: str | None = None) -> str:
        return f"URL = '{self.url}{path}' ENDPOINT = '{endpoint or self.endpoint}'"

    def put(self, key: str, content: str | bytes) -> None:
        path = f"/upload/storage/v1/b/{self.name}/o?uploadType=media&name={quote(key, safe='')}"
        self.service.request(path, content.encode() if isinstance(content, str) else content)

    def get(self, key: str) -> bytes:
        return self.service.request(f"/storage/v1/b/{self.name}/o/{quote(key, safe='')}?alt=media")

    def keys(self) -> list[str]:
        listing = json.loads(self.service.request(f"/storage/v1/b/{self.name}/o"))
        return sorted(item["name"] for item in listing.get("items", []))
