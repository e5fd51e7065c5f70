"""Every HTTP route, with a request that is about the administrator's things."""

from dataclasses import dataclass
from enum import Enum, auto


class Who(Enum):
    """Whom a request succeeds for."""

    ANYONE = auto()
    ANY_USER = auto()
    # Whoever may use the database and its schema.
    WITH_USAGE = auto()
    THE_ADMINISTRATOR = auto()
    # It needs a secret of its own, or a state that this request lacks.
    NOBODY = auto()


@dataclass(frozen=True)
class Route:
    """`source` is the route as the server's source has it, and is the request's path unless that is given.

    The test fills in the administrator's {query}, which came from a session, and {handle}, from the SQL API,
    and the {continuation} token of an open channel.
    """

    who: Who
    method: str
    source: str
    path: str = ""
    body: object = None


ANYONE, ANY_USER, WITH_USAGE, ADMINISTRATOR, NOBODY = Who
READ = "SELECT * FROM vault.room.hidden_table"
PIPE = "/v1/data/pipes/VAULT.ROOM.HIDDEN_PIPE"
STREAMING = "databases/VAULT/schemas/ROOM"
CHANNEL = f"{STREAMING}/pipes/HIDDEN_ROWS/channels/c"
ICEBERG = "/polaris/api/catalog/v1"
NAMESPACE = f"{ICEBERG}/VAULT/namespaces/ROOM"
LOGIN = {"data": {"LOGIN_NAME": "STRANGER", "PASSWORD": "a guess"}}

ROUTES = [
    Route(ANYONE, "GET", "/healthz"),
    Route(ANYONE, "GET", "/livez"),
    Route(ANYONE, "GET", "/readyz"),
    Route(ADMINISTRATOR, "GET", "/metrics"),
    Route(NOBODY, "POST", "/session/token-request", body={"requestType": "RENEW"}),
    Route(ANY_USER, "POST", "/session/heartbeat"),
    Route(ANY_USER, "POST", "/telemetry/send"),
    Route(ADMINISTRATOR, "POST", "/queries/v1/query-request", body={"sqlText": READ}),
    Route(NOBODY, "POST", "/queries/v1/abort-request", body={"requestId": "the-administrators"}),
    Route(ADMINISTRATOR, "GET", "/queries/{id}/result", "/queries/{query}/result"),
    Route(ADMINISTRATOR, "POST", "/queries/{id}/abort-request", "/queries/{query}/abort-request"),
    Route(ANY_USER, "GET", "/monitoring/queries/{*id}", "/monitoring/queries/{query}"),
    Route(NOBODY, "GET", "/results/{id}/{chunk}", "/results/{query}/0"),
    Route(ADMINISTRATOR, "POST", "PATH", "/api/v2/statements", {"statement": READ}),
    Route(ADMINISTRATOR, "POST", "/api/v2/statements/", body={"statement": READ}),
    Route(ADMINISTRATOR, "GET", "/api/v2/statements/{handle}"),
    Route(ADMINISTRATOR, "POST", "/api/v2/statements/{handle}/cancel"),
    *(
        Route(NOBODY, method, "/stage/files/{*name}", "/stage/files/hidden.csv?token={query}.guess")
        for method in ["GET", "HEAD", "PUT"]
    ),
    Route(
        ADMINISTRATOR,
        "GET",
        "/api/files/{database}/{schema}/{stage}/{*key}",
        "/api/files/VAULT/ROOM/HIDDEN_STAGE/hidden.csv",
    ),
    Route(NOBODY, "GET", "/api/signed/{token}/{name}", "/api/signed/guess/hidden.csv"),
    Route(
        ADMINISTRATOR,
        "POST",
        "/v1/data/pipes/{pipe}/insertFiles",
        f"{PIPE}/insertFiles",
        {"files": [{"path": "other.csv"}]},
    ),
    Route(ADMINISTRATOR, "GET", "/v1/data/pipes/{pipe}/insertReport", f"{PIPE}/insertReport"),
    Route(
        ADMINISTRATOR,
        "GET",
        "/v1/data/pipes/{pipe}/loadHistoryScan",
        f"{PIPE}/loadHistoryScan?startTimeInclusive=2020-01-01T00:00:00Z",
    ),
    Route(ANY_USER, "GET", "/v2/streaming/hostname"),
    Route(NOBODY, "POST", "/oauth/token", body={"grant_type": "none"}),
    Route(
        ADMINISTRATOR,
        "POST",
        "control(pipes/{pipe})",
        f"/v2/streaming/{STREAMING}/pipes/HIDDEN_ROWS:bulk-channel-status",
        {"channel_names": ["c"]},
    ),
    Route(
        ADMINISTRATOR,
        "POST",
        "data(pipes/{pipe}/channels/{channel}/rows)",
        f"/v2/streaming/data/{CHANNEL}/rows?continuationToken={{continuation}}",
        {"n": 7},
    ),
    Route(ADMINISTRATOR, "PUT", "control(pipes/{pipe}/channels/{channel})", f"/v2/streaming/{CHANNEL}", {}),
    Route(ADMINISTRATOR, "DELETE", "control(pipes/{pipe}/channels/{channel})", f"/v2/streaming/{CHANNEL}"),
    Route(
        ADMINISTRATOR,
        "POST",
        "data(tables/{table}/rows)",
        f"/v2/streaming/data/{STREAMING}/tables/HIDDEN_TWIN/rows",
        {"n": 7},
    ),
    Route(NOBODY, "POST", "iceberg(oauth/tokens)", f"{ICEBERG}/oauth/tokens"),
    Route(WITH_USAGE, "GET", "iceberg(config)", f"{ICEBERG}/config?warehouse=VAULT"),
    Route(WITH_USAGE, "GET", "iceberg({database}/namespaces)", f"{ICEBERG}/VAULT/namespaces"),
    Route(WITH_USAGE, "GET", "iceberg({database}/namespaces/{schema})", NAMESPACE),
    Route(WITH_USAGE, "GET", "iceberg({database}/namespaces/{schema}/tables)", f"{NAMESPACE}/tables"),
    *(
        Route(
            who,
            method,
            "iceberg({database}/namespaces/{schema}/tables/{table})",
            f"{NAMESPACE}/tables/HIDDEN_TWIN",
        )
        for who, method in [(ADMINISTRATOR, "GET"), (ADMINISTRATOR, "HEAD"), (NOBODY, "DELETE")]
    ),
    Route(NOBODY, "GET", "/iceberg_files/{*key}", "/iceberg_files/guess.parquet"),
    Route(ANYONE, "GET", "/"),
    Route(ANYONE, "GET", "/console/{*path}", "/console/index.html"),
    Route(ANY_USER, "GET", "/console/api/session"),
    Route(ANY_USER, "POST", "/console/api/split", body={"text": "SELECT 1"}),
    Route(ANY_USER, "POST", "/console/api/readings/{name}", "/console/api/readings/tables", {}),
    Route(ADMINISTRATOR, "POST", "/console/api/statements", body={"statements": [READ]}),
    Route(ADMINISTRATOR, "POST", "/console/api/queries", body={"sqlText": READ}),
    Route(ADMINISTRATOR, "GET", "/console/api/queries/{id}", "/console/api/queries/{query}"),
    Route(NOBODY, "POST", "/console/api/cancel", body={"requestId": "the-administrators"}),
    Route(NOBODY, "POST", "/console/api/survey/{*name}", "/console/api/survey/a.csv", 1),
    # These come last, as they may end a session.
    Route(NOBODY, "POST", "/console/api/sign-in", body=LOGIN),
    Route(NOBODY, "POST", "/session/v1/login-request", body=LOGIN),
    Route(ANY_USER, "POST", "/console/api/sign-out"),
    Route(ANY_USER, "POST", "/session", "/session?delete=true"),
]
