"""One object of each kind, all the administrator's. Every name, and every value in them, has MARK in it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.clients import Client
from harness.plain_session import PlainSession

MARK = "HIDDEN"
DATABASE = "VAULT"
SCHEMA = "VAULT.ROOM"
ON_DEMAND = "TARGET_LAG = DOWNSTREAM WAREHOUSE = compute_wh"


@dataclass(frozen=True)
class Thing:
    """`variant` is its ObjectType, and `definition` follows the name in CREATE."""

    variant: str
    kind: str
    name: str
    definition: str = ""
    then: str = ""
    signature: str = ""
    in_schema: bool = True

    @property
    def short_kind(self) -> str:
        """As GRANT and GET_DDL take it."""
        return self.kind.removeprefix("NOTIFICATION ")

    @property
    def written(self) -> str:
        return (f"{SCHEMA}." if self.in_schema else "") + self.name + self.signature


# Each comes after those that it names.
THINGS = [
    Thing(
        "Table",
        "TABLE",
        "hidden_table",
        "(n INT PRIMARY KEY, word VARCHAR)",
        "INSERT INTO hidden_table VALUES (1, 'hidden word')",
    ),
    Thing("Table", "TABLE", "hidden_twin", "(n INT, word VARCHAR)"),
    Thing("Table", "TABLE", "hidden_dropped", "(n INT)", "DROP TABLE hidden_dropped"),
    Thing("View", "VIEW", "hidden_view", " AS SELECT * FROM hidden_table"),
    Thing("DynamicTable", "DYNAMIC TABLE", "hidden_dynamic", f" {ON_DEMAND} AS SELECT 'hidden row' AS word"),
    Thing("MaterializedView", "MATERIALIZED VIEW", "hidden_summary", " AS SELECT 'hidden row' AS word"),
    Thing("Stream", "STREAM", "hidden_stream", " ON TABLE hidden_table SHOW_INITIAL_ROWS = TRUE"),
    Thing("Sequence", "SEQUENCE", "hidden_sequence"),
    Thing("FileFormat", "FILE FORMAT", "hidden_format", " TYPE = CSV"),
    Thing(
        "Stage",
        "STAGE",
        "hidden_stage",
        " DIRECTORY = (ENABLE = TRUE)",
        "COPY INTO @hidden_stage/hidden.csv FROM (SELECT 2, 'hidden file') SINGLE = TRUE"
        " FILE_FORMAT = (TYPE = CSV COMPRESSION = NONE)",
    ),
    Thing("Stage", "STAGE", "hidden_folder", " URL = 'file://{inbox}/'"),
    Thing(
        "ExternalTable",
        "EXTERNAL TABLE",
        "hidden_external",
        " LOCATION = @hidden_folder AUTO_REFRESH = FALSE FILE_FORMAT = (TYPE = CSV)",
    ),
    Thing("Pipe", "PIPE", "hidden_pipe", " AS COPY INTO hidden_twin FROM @hidden_stage"),
    Thing(
        "Pipe",
        "PIPE",
        "hidden_rows",
        " AS COPY INTO hidden_twin FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING'))"
        " MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
    ),
    Thing(
        "Function",
        "FUNCTION",
        "hidden_function",
        " RETURNS VARCHAR AS 'SELECT MAX(word) FROM hidden_table'",
        signature="()",
    ),
    Thing(
        "Function",
        "FUNCTION",
        "hidden_rows_function",
        " RETURNS TABLE (word VARCHAR) AS 'SELECT word FROM hidden_table'",
        signature="()",
    ),
    Thing(
        "Procedure",
        "PROCEDURE",
        "hidden_procedure",
        " RETURNS INT AS 'BEGIN DELETE FROM hidden_table; RETURN 1; END'",
        signature="()",
    ),
    Thing("Task", "TASK", "hidden_task", " WAREHOUSE = compute_wh SCHEDULE = '60 MINUTES' AS SELECT 1"),
    Thing(
        "Alert",
        "ALERT",
        "hidden_alert",
        " WAREHOUSE = compute_wh SCHEDULE = '60 MINUTES' IF (EXISTS (SELECT 1)) THEN SELECT 2",
    ),
    Thing("MaskingPolicy", "MASKING POLICY", "hidden_mask", " AS (v VARCHAR) RETURNS VARCHAR -> v"),
    Thing("RowAccessPolicy", "ROW ACCESS POLICY", "hidden_filter", " AS (n INT) RETURNS BOOLEAN -> TRUE"),
    Thing(
        "NetworkPolicy",
        "NETWORK POLICY",
        "hidden_network",
        " ALLOWED_IP_LIST = ('127.0.0.1')",
        in_schema=False,
    ),
    Thing("Schema", "SCHEMA", "vault.hidden_schema", then=f"USE SCHEMA {SCHEMA}", in_schema=False),
    Thing("Database", "DATABASE", "hidden_database", then=f"USE SCHEMA {SCHEMA}", in_schema=False),
    Thing("Warehouse", "WAREHOUSE", "hidden_warehouse", then="USE WAREHOUSE compute_wh", in_schema=False),
    Thing("ResourceMonitor", "RESOURCE MONITOR", "hidden_monitor", " CREDIT_QUOTA = 5", in_schema=False),
    Thing("Role", "ROLE", "hidden_role", in_schema=False),
    Thing("User", "USER", "hidden_user", in_schema=False),
    Thing("Integration", "NOTIFICATION INTEGRATION", "hidden_mail", " TYPE = EMAIL", in_schema=False),
]


def thing(name: str) -> Thing:
    return next(each for each in THINGS if each.name == name)


def _mentions(text: str, each: Thing) -> bool:
    return re.search(rf"\b{each.name}\b", text, re.IGNORECASE) is not None


def named_by(text: str) -> list[Thing]:
    """The things that the text names, and those that they need."""
    needed = []
    for each in reversed(THINGS):
        if _mentions(text, each):
            needed.append(each)
            text += each.definition
    return needed[::-1]


def in_full(text: str) -> str:
    """The text for a session that has no current schema. What a statement makes is `made`."""
    names = [each.name for each in THINGS if each.in_schema] + ["made"]
    return re.sub(rf"(?<![.%\w])({'|'.join(names)})\b", rf"{SCHEMA}.\1", text)


def build(admin: Client | PlainSession, things: Iterable[Thing], inbox: Path) -> None:
    # A renamed user keeps its login name.
    admin.run("DROP USER IF EXISTS renamed")
    admin.run(f"CREATE OR REPLACE DATABASE {DATABASE}", f"CREATE SCHEMA {SCHEMA}")
    for each in things:
        admin.run(f"CREATE OR REPLACE {each.kind} {each.written}{each.definition.format(inbox=inbox)}")
        if each.then:
            admin.run(each.then)


def state(admin: Client) -> list[object]:
    """All that a statement could have changed."""
    listings = "DATABASES SCHEMAS TABLES STREAMS SEQUENCES STAGES PIPES TASKS ALERTS PARAMETERS"
    queries = [f"SHOW {listing} IN ACCOUNT" for listing in listings.split()] + [
        f"SELECT GET_DDL('DATABASE', '{DATABASE}')",
        "SELECT * FROM hidden_table",
        "SELECT * FROM hidden_twin",
        "SELECT * FROM hidden_stream",
        "SELECT * FROM hidden_external",
        "SELECT COUNT(*) FROM TABLE(TASK_HISTORY())",
        "SELECT * FROM snowflake.account_usage.grants_to_roles",
        "SELECT * FROM snowflake.account_usage.grants_to_users",
        "LIST @hidden_stage",
        "LIST @hidden_folder",
        "SHOW DYNAMIC TABLES IN ACCOUNT",
        "SHOW MATERIALIZED VIEWS IN ACCOUNT",
        "SHOW WAREHOUSES",
        "SELECT GET_DDL('RESOURCE MONITOR', 'hidden_monitor')",
        "SHOW ROLES",
        "SHOW NETWORK POLICIES",
        "SHOW FUTURE GRANTS IN SCHEMA vault.room",
        "SHOW USER PROGRAMMATIC ACCESS TOKENS FOR USER hidden_user",
        "SELECT * FROM snowflake.account_usage.policy_references",
        "SHOW INTEGRATIONS",
        "DESCRIBE USER hidden_user",
        "SHOW PARAMETERS FOR USER hidden_user",
    ]
    keys = [row["key_id"] for row in admin.dicts("SHOW STORAGE KEYS")]
    # A stream goes stale a fixed time after now.
    return [keys, *([row | {"stale_after": None} for row in admin.dicts(query)] for query in queries)]
