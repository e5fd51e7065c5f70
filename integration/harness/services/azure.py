"""Azurite, which stands in for Azure's blobs and queues. The clients are those of Azure's Python SDK."""

import base64
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.server import HOST
from harness.services.process import Service, accepts_connections, free_port

ACCOUNT = "testaccount"
ACCOUNT_KEY = base64.b64encode(b"test-account-key").decode()


class Azurite(Service):
    """It keeps its data through `stop`, though not through `kill`. `options` add to its command line."""

    name = "azurite"

    def __init__(self, folder: Path, options: Sequence[str | Path] = ()) -> None:
        super().__init__(folder)
        self.options = options
        self.queue_port = free_port()
        self.blob_url = f"{self.url}/{ACCOUNT}"
        self.queue_url = f"http://{HOST}:{self.queue_port}/{ACCOUNT}"

    def command(self) -> Sequence[str | Path]:
        return [
            self.home() / "node_modules/.bin/azurite",
            *("--disableTelemetry", "--skipApiVersionCheck", "--silent", "--location", self.folder),
            *("--blobHost", HOST, "--blobPort", str(self.port)),
            *("--queueHost", HOST, "--queuePort", str(self.queue_port)),
            *("--tableHost", HOST, "--tablePort", "0"),
            *self.options,
        ]

    def environment(self) -> dict[str, str]:
        return {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}

    def is_ready(self) -> bool:
        return accepts_connections(self.port) and accepts_connections(self.queue_port)

    def sas(self, permission: str = "rwdlacup", lifetime: timedelta = timedelta(days=1)) -> str:
        """An account SAS for blobs and queues."""
        # Only connector 4.x has Azure's SDK beside it.
        from azure.storage.blob import generate_account_sas

        expiry = datetime.now(UTC) + lifetime
        return generate_account_sas(ACCOUNT, ACCOUNT_KEY, "sco", permission, expiry, services="bq")

    @cached_property
    def credentials_sql(self) -> str:
        return f"CREDENTIALS = (AZURE_SAS_TOKEN = '{self.sas()}')"

    def container(self) -> "Container":
        """A new, empty container."""
        return Container(self, f"c{uuid.uuid4().hex[:12]}")

    def queue(self) -> Any:
        """The `QueueClient` of a new queue, whose URL is `{queue_url}/{queue_name}`."""
        from azure.storage.queue import QueueClient

        queue = QueueClient(self.queue_url, f"q{uuid.uuid4().hex[:12]}", credential=self.sas())
        queue.create_queue()
        return queue


class Container:
    """Has the methods of `aws.Bucket`."""

    def __init__(self, service: Azurite, name: str) -> None:
        from azure.storage.blob import ContainerClient

        self.service = service
        self.name = name
        self.url = f"azure://{ACCOUNT}.blob.core.windows.net/{name}/"
        self.endpoint = service.blob_url
        self.credentials_sql = service.credentials_sql
        self.client = ContainerClient(service.blob_url, name, credential=service.sas())
        self.client.create_container()

    def stage_sql(self, path: str = "", endpoint: str | None = None) -> str:
        """The options of a stage on this container. `endpoint` is the URL of a proxy."""
        endpoint = f"{endpoint}/{ACCOUNT}" if endpoint else self.endpoint
        return f"URL = '{self.url}{path}' ENDPOINT = '{endpoint}' {self.credentials_sql}"

    def put(self, key: str, content: str | bytes) -> None:
        self.client.upload_blob(key, content, overwrite=True)

    def get(self, key: str) -> bytes:
        return self.client.download_blob(key).readall()

    def keys(self) -> list[str]:
        return sorted(blob.name for blob in self.client.list_blobs())
