"""A mock of the part of Confluent's schema registry that its serializers and consumers use."""

import base64
import json
import re
import uuid
from typing import Any
from urllib.parse import unquote, urlsplit

from harness.services.proxy import HttpMock, Reply, Request

USER = "registry-user"
PASSWORD = "registry-test-password"


class SchemaRegistry(HttpMock):
    """`texts` has the source of each Protobuf file, which the real one writes from a descriptor."""

    def __init__(self) -> None:
        self.schemas: list[dict[str, Any]] = []
        self.texts: dict[str, str] = {}
        super().__init__(self.serve)

    def integration_sql(self, password: str = PASSWORD) -> str:
        login = f"USERNAME = '{USER}' PASSWORD = '{password}'"
        return f"SCHEMA_REGISTRY_URL = '{self.url}' SCHEMA_REGISTRY_CREDENTIALS = ({login})"

    def client_settings(self) -> dict[str, str]:
        return {"url": self.url, "basic.auth.user.info": f"{USER}:{PASSWORD}"}

    def serve(self, request: Request) -> Reply:
        if (
            request.headers["Authorization"]
            != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        ):
            return _reply({"error_code": 401, "message": "Unauthorized"}, 401)
        path = urlsplit(request.path).path
        if request.method == "POST" and (match := re.fullmatch(r"/subjects/([^/]+)(/versions)?", path)):
            return _reply(self._register(unquote(match[1]), json.loads(request.body)))
        if path == "/schemas/types":
            return _reply(["JSON", "PROTOBUF", "AVRO"])
        for schema in self.schemas:
            if unquote(path) in (
                f"/schemas/ids/{schema['id']}",
                f"/schemas/guids/{schema['guid']}",
                f"/subjects/{schema['subject']}/versions/{schema['version']}",
            ):
                return _reply(self._as_text(schema))
        return _reply(
            {"error_code": 40403 if path.startswith("/schemas/") else 404, "message": "Not found"}, 404
        )

    def _register(self, subject: str, given: dict[str, Any]) -> dict[str, Any]:
        versions = [schema for schema in self.schemas if schema["subject"] == subject]
        for schema in versions:
            if schema["schema"] == given["schema"]:
                return schema
        identity = {"id": len(self.schemas) + 1, "guid": str(uuid.uuid4()), "version": len(versions) + 1}
        self.schemas.append({**given, **identity, "subject": subject})
        return self.schemas[-1]

    def _as_text(self, schema: dict[str, Any]) -> dict[str, Any]:
        if schema.get("schemaType") != "PROTOBUF":
            return {key: value for key, value in schema.items() if key != "schemaType" or value != "AVRO"}
        # A descriptor starts with its file's name.
        descriptor = base64.b64decode(schema["schema"])
        return {**schema, "schema": self.texts[descriptor[2 : 2 + descriptor[1]].decode()]}


def _reply(body: object, status: int = 200) -> Reply:
    return Reply(
        status, json.dumps(body).encode(), {"Content-Type": "application/vnd.schemaregistry.v1+json"}
    )
