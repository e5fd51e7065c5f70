"""A pytest plugin. Each service starts when a test first needs it, and is shared from then on."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import pytest

from harness.services.aws import Minio, Moto
from harness.services.azure import Azurite
from harness.services.gcs import FakeGcs
from harness.services.kafka import Kafka
from harness.services.oidc import OidcProvider
from harness.services.postgres import Postgres
from harness.services.process import Service
from harness.services.proxy import FaultProxy, HttpMock
from harness.services.pubsub import PubSub
from harness.services.registry import SchemaRegistry

S = TypeVar("S", bound=Service)


def run_service(kind: type[S], folders: pytest.TempPathFactory) -> Iterator[S]:
    """The body of a service's fixture."""
    if not kind.is_installed():
        pytest.skip(f"{kind.name} is not installed: run scripts/install-services {kind.name}")
    with kind(folders.mktemp(kind.name)) as service:
        yield service


@pytest.fixture(scope="session")
def aws(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Moto]:
    yield from run_service(Moto, tmp_path_factory)


@pytest.fixture(scope="session")
def minio(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Minio]:
    yield from run_service(Minio, tmp_path_factory)


@pytest.fixture(scope="session")
def postgres(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Postgres]:
    yield from run_service(Postgres, tmp_path_factory)


@pytest.fixture(scope="session")
def azurite(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Azurite]:
    yield from run_service(Azurite, tmp_path_factory)


@pytest.fixture(scope="session")
def oidc(tmp_path_factory: pytest.TempPathFactory) -> Iterator[OidcProvider]:
    yield from run_service(OidcProvider, tmp_path_factory)


@pytest.fixture(scope="session")
def gcs(tmp_path_factory: pytest.TempPathFactory) -> Iterator[FakeGcs]:
    yield from run_service(FakeGcs, tmp_path_factory)


@pytest.fixture(scope="session")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    yield from run_service(Kafka, tmp_path_factory)


@pytest.fixture
def registry() -> Iterator[SchemaRegistry]:
    with SchemaRegistry() as mock:
        yield mock


@pytest.fixture(scope="session")
def pubsub(tmp_path_factory: pytest.TempPathFactory) -> Iterator[PubSub]:
    if not PubSub.is_installed():
        pytest.skip("the Pub/Sub emulator is not installed: run `gcloud components install pubsub-emulator`")
    yield from run_service(PubSub, tmp_path_factory)


@pytest.fixture
def fault_proxy() -> Iterator[Callable[..., FaultProxy]]:
    """Starts a `FaultProxy` that ends with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *given, **named: stack.enter_context(FaultProxy(*given, **named))


@pytest.fixture
def http_mock() -> Iterator[Callable[..., HttpMock]]:
    """Starts an `HttpMock` that ends with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *given, **named: stack.enter_context(HttpMock(*given, **named))
