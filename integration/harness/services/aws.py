"""Stand-ins for AWS. The clients are boto3's."""

import uuid
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.server import HOST
from harness.services.process import Service, http_status

REGION = "us-east-1"
KEY_ID = "test-key-id"
SECRET_KEY = "test-secret-key"
CREDENTIALS = f"CREDENTIALS = (AWS_KEY_ID = '{KEY_ID}' AWS_SECRET_KEY = '{SECRET_KEY}')"


class AwsService(Service):
    credentials_sql = CREDENTIALS

    def client(self, service: str, region: str = REGION) -> Any:
        # Only connector 4.x has boto3 beside it.
        import boto3

        keys = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET_KEY}
        return boto3.client(service, endpoint_url=self.url, region_name=region, **keys)

    @cached_property
    def s3(self) -> Any:
        return self.client("s3")

    def bucket(self) -> "Bucket":
        """A new, empty bucket."""
        name = f"b{uuid.uuid4().hex[:12]}"
        self.s3.create_bucket(Bucket=name)
        return Bucket(self, name)


class Bucket:
    def __init__(self, service: AwsService, name: str) -> None:
        self.service = service
        self.name = name
        self.url = f"s3://{name}/"
        self.endpoint = service.url
        self.credentials_sql = CREDENTIALS

    def stage_sql(self, path: str = "", endpoint: str | None = None) -> str:
        """The options of a stage on this bucket. `endpoint` is the URL of a proxy."""
        return f"URL = '{self.url}{path}' ENDPOINT = '{endpoint or self.endpoint}' {CREDENTIALS}"

    def store_settings(self, path: str = "", endpoint: str | None = None) -> dict[str, str]:
        """The environment that makes it a server's `--store`."""
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
        return keys | {"MOULIN_STORE": self.url + path, "MOULIN_STORE_ENDPOINT": endpoint or self.endpoint}

    def put(self, key: str, content: str | bytes) -> None:
        self.service.s3.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key: str) -> bytes:
        return bytes(self.service.s3.get_object(Bucket=self.name, Key=key)["Body"].read())

    def keys(self) -> list[str]:
        pages = self.service.s3.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return sorted(entry["Key"] for page in pages for entry in page.get("Contents", []))


class Moto(AwsService):
    """S3, SQS, SNS and STS. It accepts any secret, and forgets everything when it stops."""

    name = "moto"

    def command(self) -> Sequence[str | Path]:
        return [self.home() / "bin/moto_server", "--host", HOST, "--port", str(self.port)]


class Minio(AwsService):
    """S3 that checks signatures, is fast, and keeps its objects when it stops."""

    name = "minio"

    def command(self) -> Sequence[str | Path]:
        options = ["--quiet", "--address", f"{HOST}:{self.port}", "--certs-dir", "certs"]
        return [self.home() / "bin/minio", "server", *options, "objects"]

    def environment(self) -> dict[str, str]:
        return {
            "MINIO_ROOT_USER": KEY_ID,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
        }

    def is_ready(self) -> bool:
        return http_status(f"{self.url}/minio/health/cluster") == 200
