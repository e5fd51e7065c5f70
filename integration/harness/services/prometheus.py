"""Prometheus, with the settings that a test puts in its folder as `prometheus.yml`."""

import json
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlencode

from harness.server import HOST, WAIT_SECONDS
from harness.services.process import Service, http_status


class Prometheus(Service):
    name = "prometheus"

    def command(self) -> Sequence[str | Path]:
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]
        options.append(f"--web.listen-address={HOST}:{self.port}")
        return [self.home() / "usr/bin/prometheus", *options]

    def is_ready(self) -> bool:
        return http_status(f"{self.url}/-/ready") == 200

    def labels(self, query: str) -> list[dict[str, str]]:
        """Those of each series that the query gives now."""
        url = f"{self.url}/api/v1/query?{urlencode({'query': query})}"
        with urllib.request.urlopen(url, timeout=WAIT_SECONDS) as reply:
            return [series["metric"] for series in json.load(reply)["data"]["result"]]
