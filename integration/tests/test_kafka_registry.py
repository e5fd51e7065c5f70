"""Avro and Protobuf, as Confluent's own serializers write them. The registry is a mock."""

import datetime
import importlib
import json
import subprocess
import sys
from decimal import Decimal

import pytest

from harness import eventually
from harness.kafka_pipes import BY_NAME, KafkaPipe
from harness.pipes import expect, numbers, status
from harness.services.kafka import client_library
from harness.services.proxy import Reply
from harness.services.registry import PASSWORD

pytestmark = pytest.mark.connector4

AVRO = "FILE_FORMAT = (TYPE = AVRO)"
MOMENT = datetime.datetime(2024, 2, 29, 12, 0, 1, 250_000, datetime.UTC)
PROTOS = {
    "money.proto": 'syntax = "proto3"; package shop; enum Unit { EUR = 0; USD = 1; }'
    " message Money { Unit unit = 1; sint64 cents = 2; }",
    "order.proto": """syntax = "proto3"; package shop;
        import "money.proto";
        import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
        message Note { int32 id = 1; }
        message Shop {
            message Order {
                uint64 id = 1; Money price = 2; repeated string tags = 3; map<string, bool> flags = 4;
                google.protobuf.Timestamp placed = 5; google.protobuf.StringValue coupon = 6; bytes seal = 7;
                oneof by { string mail = 8; int32 desk = 9; }
            }
        }""",
}


@pytest.fixture
def pipe(client, kafka, registry):
    return KafkaPipe(client, kafka, registry.integration_sql())


@pytest.fixture
def schemas(registry):
    with client_library(".schema_registry").SchemaRegistryClient(registry.client_settings()) as connected:
        yield connected


def context(pipe, field="value", headers=None):
    return client_library(".serialization").SerializationContext(pipe.topic, field, headers)


def record(name, **fields):
    return json.dumps(
        {
            "type": "record",
            "name": name,
            "fields": [{"name": key, "type": kind} for key, kind in fields.items()],
        }
    )


def avro(schemas, schema, **settings):
    settings["subject.name.strategy.type"] = "TOPIC"
    return client_library(".schema_registry.avro").AvroSerializer(schemas, schema, conf=settings)


def test_avro_evolves_the_table_with_the_schemas_types(pipe, client, kafka, schemas):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    placed = {"type": "long", "logicalType": "timestamp-millis"}
    old = avro(schemas, record("Order", id="long"))
    new = avro(schemas, record("Order", id="long", price=price, placed=placed, note=["null", "string"]))
    order = {"id": 2, "price": Decimal("-12.30"), "placed": MOMENT, "note": None}
    kafka.produce(pipe.topic, [old({"id": 1}, context(pipe)), new(order, context(pipe))])
    client.run("CREATE TABLE t (id INT, record_metadata VARIANT) ENABLE_SCHEMA_EVOLUTION = TRUE")
    pipe.replace(f"{AVRO} {BY_NAME}")
    pipe.expect(1, 2)
    assert client.rows(
        "SELECT price, placed::TIMESTAMP_LTZ, note, record_metadata:schema_id::INT FROM t ORDER BY id"
    ) == [
        (None, None, None, 1),
        (Decimal("-12.30"), MOMENT, None, 2),
    ]


def test_one_partitions_backlog_is_shared_among_threads(client, kafka, registry, schemas):
    one_fetch = "PROPERTIES = ('max.partition.fetch.bytes' = '20000000')"
    pipe = KafkaPipe(client, kafka, f"{registry.integration_sql()} {one_fetch}")
    layouts = [record("Order", id="long", pad="string"), record("Order", pad="string", id="long")]
    writers = [avro(schemas, layout) for layout in layouts]
    values = [writers[n % 2]({"id": n, "pad": "x" * 20_000}, context(pipe)) for n in range(400)]
    values[333] = b"no frame"
    kafka.produce(pipe.topic, values)
    pipe.create("id INT, record_metadata VARIANT", f"{AVRO} {BY_NAME}")
    pipe.expect(*range(333), *range(334, 400))
    assert client.value("SELECT COUNT_IF(id <> record_metadata:offset::INT) FROM t") == 0
    assert client.value("SELECT COUNT(*) FROM ERROR_TABLE(t)") == 1


def test_references_keys_and_ids_in_headers(pipe, client, kafka, schemas):
    library = client_library(".schema_registry")
    schemas.register_schema("shop/place", library.Schema(record("Place", town="string"), "AVRO"))
    order = library.Schema(
        record("Order", to="Place"), "AVRO", [library.SchemaReference("Place", "shop/place", 1)]
    )
    key = avro(schemas, record("Key", n="int"))({"n": 4}, context(pipe, "key"))
    headers = []
    in_header = avro(schemas, order, **{"schema.id.serializer": library.header_schema_id_serializer})
    kafka.produce(
        pipe.topic,
        [in_header({"to": {"town": "Ås"}}, context(pipe, headers=headers))],
        key=key,
        headers=headers,
    )
    kafka.produce(pipe.topic, [None], key="plain")
    pipe.create("record_metadata VARIANT, record_content VARIANT", AVRO, key_format="REGISTRY")
    query = "SELECT record_metadata:key, record_content FROM t ORDER BY record_metadata:offset::INT"
    eventually(
        lambda: [tuple(map(json.loads, row)) for row in client.rows(query)],
        [({"n": 4}, {"to": {"town": "Ås"}}), ("plain", {})],
    )


def test_protobuf(pipe, client, kafka, registry, schemas, tmp_path, monkeypatch):
    registry.texts = PROTOS
    for name, text in PROTOS.items():
        (tmp_path / name).write_text(text)
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--python_out=.", *PROTOS],
        cwd=tmp_path,
        check=True,
    )
    monkeypatch.syspath_prepend(tmp_path)
    shop = importlib.import_module("order_pb2")
    full = {"price": {"unit": "USD", "cents": -5}, "tags": ["a"], "flags": {"gift": False}, "placed": MOMENT}
    messages = [
        shop.Shop.Order(),
        shop.Note(id=1),
        shop.Shop.Order(id=2**64 - 1, coupon={"value": ""}, seal=b"\0\xff", desk=0, **full),
    ]
    serializer = client_library(".schema_registry.protobuf").ProtobufSerializer
    settings = {"subject.name.strategy.type": "TOPIC"}
    kafka.produce(
        pipe.topic, [serializer(type(each), schemas, settings)(each, context(pipe)) for each in messages]
    )
    client.run("CREATE TABLE t (id INT) ENABLE_SCHEMA_EVOLUTION = TRUE")
    pipe.replace(f"FILE_FORMAT = (TYPE = PROTOBUF) {BY_NAME}")
    pipe.expect(0, 1, 2**64 - 1)
    assert client.rows(
        "SELECT price:unit::TEXT, price:cents::INT, to_json(tags), to_json(flags),"
        " placed, coupon, seal, mail, desk FROM t ORDER BY id"
    ) == [
        (None, None, "[]", "{}", None, None, b"", None, None),
        (None,) * 9,
        ("USD", -5, '["a"]', '{"gift":false}', MOMENT, "", b"\0\xff", None, 0),
    ]


def test_records_that_no_schema_explains_are_rejected(pipe, client, kafka, schemas):
    serialize = avro(schemas, record("Order", id="long"))
    good, large = serialize({"id": 1}, context(pipe)), serialize({"id": 300}, context(pipe))
    kafka.produce(pipe.topic, [b'{"id": 0}', b"\0\0\0\0\x63\x02", large[:-1], good + b"\0", large, good])
    pipe.create("id NUMBER(2)", f"{AVRO} {BY_NAME}")
    expect(client, [1])
    errors = [error for (error,) in client.rows("SELECT error FROM ERROR_TABLE(t) ORDER BY row_number")]
    for error, words in zip(
        errors, ["schema id", "no schema 99", "ends too soon", "longer", "out of range"], strict=True
    ):
        assert words in error
    client.run("ALTER TABLE t ALTER COLUMN id SET DATA TYPE NUMBER(9)", "ALTER TABLE t REPLAY ERRORS")
    assert numbers(client) == [1, 300]


def test_a_guid_is_rejected_by_a_registry_that_predates_them(pipe, client, kafka, registry, schemas):
    good = avro(schemas, record("Order", id="long"))({"id": 1}, context(pipe))
    registry.answer = lambda request: Reply(404) if "/guids/" in request.path else registry.serve(request)
    kafka.produce(pipe.topic, [b"\x01 is not a schema's GUID", good])
    pipe.create(options=f"{AVRO} {BY_NAME}")
    expect(client, [1])
    assert "has no schema" in client.value("SELECT error FROM ERROR_TABLE(t)")


def test_a_registry_that_fails_holds_the_pipe_and_rejects_nothing(
    server, pipe, client, kafka, registry, schemas
):
    kafka.produce(pipe.topic, [avro(schemas, record("Order", id="long"))({"id": 1}, context(pipe))])
    registry.answer = lambda _: Reply(0, cut=True)
    pipe.create(options=f"{AVRO} {BY_NAME}")
    eventually(lambda: "registry" in status(client).get("error", ""), True)
    for reply, words in [
        (Reply(503), "503"),
        (Reply(404, b"Not Found"), "404"),
        (Reply(200, b"<html>"), "JSON"),
    ]:
        registry.answer = lambda _, reply=reply: reply
        eventually(lambda words=words: words in status(client)["error"], True)
    client.run(f"ALTER INTEGRATION {pipe.topic} SET {registry.integration_sql('wrong')}")
    registry.answer = registry.serve
    eventually(lambda: "401" in status(client)["error"], True)
    client.run(f"ALTER INTEGRATION {pipe.topic} SET {registry.integration_sql()}")
    expect(client, [1])
    assert client.value("SELECT count(*) FROM ERROR_TABLE(t)") == 0
    assert PASSWORD not in repr(client.rows(f"DESC INTEGRATION {pipe.topic}")) + server.log()
