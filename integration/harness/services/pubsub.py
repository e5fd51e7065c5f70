"""Google's Pub/Sub emulator, from the Cloud SDK whose `gcloud` is on the PATH. `gcloud` itself never runs."""

import json
import shutil
import urllib.request
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.server import HOST
from harness.services.process import Service, http_status


def _jar() -> Path | None:
    gcloud = shutil.which("gcloud")
    sdk = Path(gcloud).resolve().parents[1] if gcloud else None
    return next(sdk.glob("platform/pubsub-emulator/lib/*-all.jar"), None) if sdk else None


class PubSub(Service):
    """It asks for no credentials, and forgets everything when it stops."""

    name = "pubsub"

    @classmethod
    def is_installed(cls) -> bool:
        return bool(_jar() and shutil.which("java"))

    def command(self) -> Sequence[str | Path]:
        quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        return ["java", *quick_start, "-jar", str(_jar()), f"--host={HOST}", f"--port={self.port}"]

    def is_ready(self) -> bool:
        return http_status(self.url) == 200

    def call(self, method: str, path: str, body: object) -> Any:
        headers = {"Content-Type": "application/json"}
        url = f"{self.url}/v1/{path}"
        request = urllib.request.Request(url, json.dumps(body).encode(), headers, method=method)
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)

    def subscription(self) -> tuple[str, str]:
        """The paths of a new topic, and of a subscription to it."""
        name = f"n{uuid.uuid4().hex[:12]}"
        topic, subscription = f"projects/test/topics/{name}", f"projects/test/subscriptions/{name}"
        self.call("PUT", topic, {})
        self.call("PUT", subscription, {"topic": topic})
        return topic, subscription
