"""Every kind of statement and every function that reaches the catalog, with the least that it needs."""

from dataclasses import dataclass
from uuid import UUID

from harness.privileges.world import ON_DEMAND, SCHEMA, THINGS, Thing


@dataclass(frozen=True)
class Case:
    """`kinds` are the parser's variants that it stands for.

    `needs` suffice, with USAGE on the database and the schema, and none of them can be spared.
    A bare privilege is on the first thing that the statement names. Without any, only the refusal is tested.
    An open statement may succeed for anyone, as long as it tells nothing.
    """

    kinds: str
    sql: str
    needs: tuple[str, ...] = ()
    is_open: bool = False


def guarded(kinds: str, sql: str, *needs: str) -> Case:
    return Case(kinds, sql, needs)


def open_to_all(kinds: str, sql: str) -> Case:
    return Case(kinds, sql, is_open=True)


def create(kind: str) -> str:
    return f"CREATE {kind} ON SCHEMA {SCHEMA}"


OWN = "OWNERSHIP"
READ_TABLE = "SELECT ON TABLE hidden_table"
WRITE_TWIN = "INSERT ON TABLE hidden_twin"
READ_STAGE = "READ ON STAGE hidden_stage"
WRITE_STAGE = "READ, WRITE ON STAGE hidden_stage"
CHOOSE = "CREATE INTEGRATION ON ACCOUNT"
MERGE = "MERGE INTO hidden_table t USING (SELECT 1 AS n) s ON t.n = s.n WHEN"
OF_OTHERS = "WHERE user_name <> CURRENT_USER()"
HOUR_AGO = "DATEADD(hour, -1, CURRENT_TIMESTAMP())"

QUERIES = [
    guarded("Statement::Query", "SELECT * FROM hidden_table", "SELECT"),
    guarded("", "SELECT COUNT(*) FROM hidden_table", "SELECT"),
    guarded("", "SELECT (SELECT MAX(word) FROM IDENTIFIER('hidden_table'))", "SELECT"),
    guarded("", "SELECT * FROM hidden_table AT (OFFSET => 0)", "SELECT"),
    guarded("", "SELECT * FROM hidden_table CHANGES (INFORMATION => DEFAULT) AT (OFFSET => 0)", "SELECT"),
    guarded("", "SELECT * FROM hidden_view", "SELECT"),
    guarded("", "SELECT * FROM hidden_view AT (OFFSET => 0)", "SELECT"),
    guarded("", "SELECT * FROM hidden_external", "SELECT"),
    guarded("", "SELECT * FROM hidden_stream", "SELECT", READ_TABLE),
    guarded("", "SELECT SYSTEM$STREAM_HAS_DATA('hidden_stream')", "SELECT", READ_TABLE),
    guarded("", "SELECT hidden_sequence.NEXTVAL", "USAGE"),
    guarded("", "SELECT * FROM TABLE(GETNEXTVAL(hidden_sequence))"),
    *(guarded("", f"SELECT SYSTEM$NEXTVAL({number})") for number in range(10, 30)),
    guarded("", "SELECT hidden_function()", "USAGE"),
    guarded("", "SELECT * FROM TABLE(hidden_rows_function())", "USAGE"),
    guarded("", "SELECT GET_DDL('TABLE', 'hidden_table')", "REFERENCES"),
    open_to_all("", "SELECT GET_DDL('DATABASE', 'vault'), ALL_USER_NAMES()"),
    guarded("Statement::Explain", "EXPLAIN SELECT * FROM hidden_table", "SELECT"),
    guarded("Statement::Variables", "SET word = (SELECT MAX(word) FROM hidden_table)", "SELECT"),
    guarded("", "SELECT * FROM snowflake.account_usage.tables", "IMPORTED PRIVILEGES ON DATABASE snowflake"),
]

CHANGES = [
    guarded("Statement::Insert", "INSERT INTO hidden_table VALUES (5, 'x')", "INSERT"),
    guarded("", "INSERT OVERWRITE INTO hidden_table VALUES (5, 'x')", "INSERT", "DELETE"),
    guarded("", "INSERT INTO hidden_twin SELECT * FROM hidden_table", "INSERT", READ_TABLE),
    guarded(
        "Statement::MultiInsert",
        "INSERT ALL INTO hidden_table INTO hidden_twin SELECT 5, 'x'",
        "INSERT",
        WRITE_TWIN,
    ),
    guarded("", "INSERT OVERWRITE ALL INTO hidden_table SELECT 5, 'x'", "INSERT", "DELETE"),
    guarded("Statement::Change", "UPDATE hidden_table SET word = 'x'", "UPDATE"),
    guarded("", "UPDATE hidden_table SET n = LENGTH(word)", "UPDATE", "SELECT"),
    guarded("", "UPDATE hidden_table SET word = 'x' WHERE n = 1", "UPDATE", "SELECT"),
    guarded("", "DELETE FROM hidden_table", "DELETE"),
    guarded("", "DELETE FROM hidden_table WHERE n = 1", "DELETE", "SELECT"),
    guarded("", f"{MERGE} MATCHED THEN DELETE", "DELETE", "SELECT"),
    guarded(
        "",
        f"{MERGE} MATCHED THEN UPDATE SET n = 2 WHEN NOT MATCHED THEN INSERT (n) VALUES (3)",
        "UPDATE",
        "INSERT",
        "SELECT",
    ),
    guarded("Statement::Truncate", "TRUNCATE TABLE hidden_table", "TRUNCATE"),
    open_to_all("", "TRUNCATE TABLE IF EXISTS hidden_table"),
]

CREATIONS = [
    guarded("Statement::Create Definition::Table", "CREATE TABLE made (n INT)", create("TABLE")),
    guarded("", "CREATE OR REPLACE TABLE hidden_table (n INT)", OWN, create("TABLE")),
    guarded("", "CREATE TABLE IF NOT EXISTS hidden_table (n INT)"),
    guarded("", "CREATE OR ALTER TABLE hidden_twin (n INT)", OWN),
    guarded("", "CREATE TABLE made AS SELECT * FROM hidden_table", "SELECT", create("TABLE")),
    guarded("", "CREATE TEMPORARY TABLE made AS SELECT * FROM hidden_table", "SELECT"),
    guarded("", "CREATE TABLE made LIKE hidden_table", "SELECT", create("TABLE")),
    guarded("", "CREATE TABLE made (n INT REFERENCES hidden_table)", "REFERENCES", create("TABLE")),
    guarded("", "CREATE TABLE made (n INT DEFAULT hidden_sequence.NEXTVAL)", "USAGE", create("TABLE")),
    guarded("Definition::Clone", "CREATE TABLE made CLONE hidden_table", "SELECT", create("TABLE")),
    guarded("", "CREATE TEMPORARY TABLE made CLONE hidden_table AT (OFFSET => 0)", "SELECT"),
    guarded("", "CREATE SEQUENCE made CLONE hidden_sequence", "USAGE", create("SEQUENCE")),
    guarded("", "CREATE STAGE made CLONE hidden_folder"),
    guarded("", "CREATE TASK made CLONE hidden_task", OWN, create("TASK")),
    guarded(
        "", "CREATE SCHEMA vault.other CLONE vault.hidden_schema", "USAGE", "CREATE SCHEMA ON DATABASE vault"
    ),
    guarded("", "CREATE DATABASE copied CLONE hidden_database", "USAGE", "CREATE DATABASE ON ACCOUNT"),
    guarded("Definition::Database", "CREATE DATABASE other", "CREATE DATABASE ON ACCOUNT"),
    guarded("Definition::Schema", "CREATE SCHEMA vault.other", "CREATE SCHEMA ON DATABASE vault"),
    guarded("Definition::View", "CREATE VIEW made AS SELECT * FROM hidden_table", "SELECT", create("VIEW")),
    guarded("", "CREATE OR ALTER VIEW hidden_view AS SELECT 1 AS n", OWN),
    guarded("Definition::Stream", "CREATE STREAM made ON TABLE hidden_table", "SELECT", create("STREAM")),
    guarded("", "CREATE STREAM made ON VIEW hidden_view", "SELECT", create("STREAM")),
    guarded("", "CREATE STREAM made ON STAGE hidden_stage", "READ", create("STREAM")),
    guarded("Definition::Sequence", "CREATE SEQUENCE made", create("SEQUENCE")),
    guarded("Definition::FileFormat", "CREATE FILE FORMAT made", create("FILE FORMAT")),
    guarded("Definition::Stage", "CREATE STAGE made", create("STAGE")),
    guarded("", "CREATE STAGE made FILE_FORMAT = 'hidden_format'", "USAGE", create("STAGE")),
    guarded(
        "Definition::ExternalTable",
        "CREATE EXTERNAL TABLE made LOCATION = @hidden_folder AUTO_REFRESH = FALSE"
        " FILE_FORMAT = (TYPE = CSV)",
        "USAGE",
        create("EXTERNAL TABLE"),
    ),
    guarded(
        "Definition::Pipe",
        "CREATE PIPE made AS COPY INTO hidden_twin FROM @hidden_stage",
        "INSERT",
        READ_STAGE,
        create("PIPE"),
    ),
    guarded("Definition::Routine", "CREATE FUNCTION made() RETURNS INT AS '1'", create("FUNCTION")),
    guarded("", "CREATE PROCEDURE made() RETURNS INT AS 'BEGIN RETURN 1; END'", create("PROCEDURE")),
    guarded("Definition::Task", "CREATE TASK made WAREHOUSE = compute_wh AS SELECT 1", create("TASK")),
    guarded("", "CREATE OR ALTER TASK hidden_task WAREHOUSE = compute_wh AS SELECT 2", OWN),
    guarded(
        "Definition::Alert",
        "CREATE ALERT made WAREHOUSE = compute_wh SCHEDULE = '9 MINUTES'"
        " IF (EXISTS (SELECT 1)) THEN SELECT 2",
        create("ALERT"),
    ),
    guarded("Definition::User", "CREATE USER other", "CREATE USER ON ACCOUNT"),
    guarded("Definition::Role", "CREATE ROLE other", "CREATE ROLE ON ACCOUNT"),
    guarded("Definition::ResourceMonitor", "CREATE RESOURCE MONITOR other"),
    guarded("Definition::Warehouse", "CREATE WAREHOUSE other", "CREATE WAREHOUSE ON ACCOUNT"),
    guarded(
        "Definition::Integration",
        "CREATE NOTIFICATION INTEGRATION other TYPE = EMAIL",
        "CREATE INTEGRATION ON ACCOUNT",
    ),
    guarded("Statement::Undrop", "UNDROP TABLE hidden_dropped"),
]

ALTERATIONS = [
    guarded("Statement::AlterTable", "ALTER TABLE hidden_table ADD COLUMN more INT", OWN),
    guarded("", "ALTER TABLE hidden_table ALTER COLUMN word SET NOT NULL", OWN),
    guarded("", "ALTER TABLE hidden_table RENAME TO made", OWN, create("TABLE")),
    guarded(
        "",
        "ALTER TABLE hidden_twin ADD FOREIGN KEY (n) REFERENCES hidden_table",
        OWN,
        "REFERENCES ON TABLE hidden_table",
    ),
    open_to_all("", "ALTER TABLE IF EXISTS hidden_view ADD COLUMN more INT"),
    guarded(
        "Statement::Swap",
        "ALTER TABLE hidden_table SWAP WITH hidden_twin",
        OWN,
        f"{OWN} ON TABLE hidden_twin",
    ),
    guarded("Statement::Object ObjectStatement::AlterView", "ALTER VIEW hidden_view SET SECURE", OWN),
    guarded("ObjectStatement::Comment", "COMMENT ON COLUMN hidden_table.n IS 'x'", OWN),
    guarded("ObjectStatement::AlterAccount", "ALTER ACCOUNT SET TIMEZONE = 'Asia/Tokyo'"),
    guarded("Statement::AlterSequence", "ALTER SEQUENCE hidden_sequence RESTART WITH 9", OWN),
    guarded("Statement::Alter", "ALTER FILE FORMAT hidden_format SET SKIP_HEADER = 1", OWN),
    guarded("", "ALTER DATABASE hidden_database SET COMMENT = 'x'", "MODIFY"),
    guarded("", "ALTER DATABASE hidden_database SET DATA_RETENTION_TIME_IN_DAYS = 0", OWN),
    guarded("", "ALTER DATABASE hidden_database RENAME TO renamed", OWN, "CREATE DATABASE ON ACCOUNT"),
    guarded("", "ALTER SCHEMA vault.hidden_schema SET COMMENT = 'x'", "MODIFY"),
    guarded("", "ALTER STREAM hidden_stream SET COMMENT = 'x'", OWN),
    guarded("", "ALTER PROCEDURE hidden_procedure() EXECUTE AS CALLER", OWN),
    guarded("", "ALTER FUNCTION hidden_function() SET SECURE", OWN),
    guarded("", "ALTER ROLE hidden_role RENAME TO renamed", OWN),
    guarded("", "ALTER STAGE hidden_stage SET COMMENT = 'x'", OWN),
    guarded("", "ALTER STAGE hidden_stage REFRESH", WRITE_STAGE),
    guarded("", "ALTER INTEGRATION hidden_mail SET ENABLED = FALSE", OWN),
    guarded("Statement::AlterWarehouse", "ALTER WAREHOUSE hidden_warehouse SUSPEND", "OPERATE"),
    guarded("", "ALTER WAREHOUSE hidden_warehouse ABORT ALL QUERIES", "OPERATE"),
    guarded("", "ALTER RESOURCE MONITOR hidden_monitor SET CREDIT_QUOTA = 9", "MODIFY"),
    guarded("", "ALTER WAREHOUSE hidden_warehouse SET AUTO_SUSPEND = 5", "MODIFY"),
    guarded("Statement::Maintain Maintain::Compact", "ALTER TABLE hidden_table COMPACT", OWN),
    guarded("Maintain::Recluster", "ALTER TABLE hidden_table RECLUSTER"),
    guarded("", "ALTER TABLE hidden_table CLUSTER BY (n)", OWN),
    guarded(
        "",
        "ALTER TABLE hidden_table ADD SEARCH OPTIMIZATION",
        OWN,
        f"ADD SEARCH OPTIMIZATION ON SCHEMA {SCHEMA}",
    ),
    guarded(
        "Statement::DescribeSearchOptimization", "DESCRIBE SEARCH OPTIMIZATION ON hidden_table", "REFERENCES"
    ),
    guarded("", "SELECT SYSTEM$CLUSTERING_DEPTH('hidden_table', '(n)')", "SELECT"),
    guarded("", "SELECT SYSTEM$CLUSTERING_INFORMATION('hidden_table', '(n)')", "SELECT"),
    guarded("", "SELECT * FROM TABLE(AUTOMATIC_CLUSTERING_HISTORY(TABLE_NAME => 'hidden_table'))", "SELECT"),
    open_to_all("", "SELECT * FROM TABLE(AUTOMATIC_CLUSTERING_HISTORY())"),
    open_to_all("", "SELECT * FROM TABLE(SEARCH_OPTIMIZATION_HISTORY())"),
    guarded("Maintain::Show", "SHOW STORAGE", "MONITOR USAGE ON ACCOUNT"),
    guarded("Maintain::Reclaim", "ALTER STORAGE RECLAIM"),
    guarded("Maintain::PurgeHistory", "ALTER STORAGE PURGE HISTORY OF TABLE hidden_table"),
    guarded("Maintain::ForgetCopy", "ALTER STORAGE FORGET COPY 'x'"),
    guarded("", "UNDROP TABLE hidden_dropped FROM FAIL_SAFE"),
    guarded("Maintain::Keys KeyCommand::Show", "SHOW STORAGE KEYS"),
    guarded("KeyCommand::Rotate", "ALTER STORAGE ROTATE KEY"),
    guarded("KeyCommand::Reencrypt", "ALTER STORAGE REENCRYPT"),
    guarded("KeyCommand::DropUnused", "ALTER STORAGE DROP UNUSED KEYS"),
]

USERS = [
    guarded("Statement::AlterUser", "ALTER USER hidden_user SET TIMEZONE = 'Asia/Tokyo'", OWN),
    guarded("UserAction::Change", "ALTER USER hidden_user SET PASSWORD = 'Another password 12'", OWN),
    open_to_all("", "ALTER USER SET QUERY_TAG = 'mine'"),
    guarded("", "ALTER USER SET NETWORK_POLICY = hidden_network"),
    guarded("UserAction::RenameTo", "ALTER USER hidden_user RENAME TO renamed", OWN),
    guarded("UserAction::AbortQueries", "ALTER USER hidden_user ABORT ALL QUERIES", OWN),
    guarded("UserAction::Token", "ALTER USER hidden_user ADD PAT token"),
    guarded("UserAction::EnrollMfa", "ALTER USER hidden_user ENROLL MFA"),
    guarded("UserAction::ConfirmMfa", "ALTER USER hidden_user CONFIRM MFA PASSCODE = '123456'"),
    guarded("UserAction::RemoveMfa", "ALTER USER hidden_user REMOVE MFA METHOD totp"),
    guarded("ShowSubject::AccessTokens", "SHOW USER PROGRAMMATIC ACCESS TOKENS FOR USER hidden_user"),
    guarded("ShowSubject::MfaMethods", "SHOW MFA METHODS FOR USER hidden_user"),
    open_to_all("", f"SELECT 'hid' || 'den' FROM TABLE(LOGIN_HISTORY()) {OF_OTHERS}"),
    open_to_all("", "SELECT 'hid' || 'den' FROM TABLE(LOGIN_HISTORY_BY_USER('ADMIN'))"),
    guarded(
        "Definition::NetworkPolicy",
        "CREATE NETWORK POLICY other ALLOWED_IP_LIST = ('127.0.0.1')",
        "CREATE NETWORK POLICY ON ACCOUNT",
    ),
    guarded("", "ALTER NETWORK POLICY hidden_network SET COMMENT = 'x'", OWN),
    guarded("ObjectStatement::SetAccountNetworkPolicy", "ALTER ACCOUNT SET NETWORK_POLICY = hidden_network"),
    guarded("", "ALTER ACCOUNT UNSET NETWORK_POLICY"),
]

GRANTS = [
    guarded(
        "Statement::Access AccessStatement::Grant", "GRANT SELECT ON TABLE hidden_table TO ROLE public", OWN
    ),
    guarded("", "GRANT CREATE DATABASE ON ACCOUNT TO ROLE public"),
    guarded("", "GRANT ROLE hidden_role TO ROLE public", OWN),
    guarded("", "GRANT ROLE accountadmin TO USER visitor"),
    guarded("", "GRANT IMPORTED PRIVILEGES ON DATABASE snowflake TO ROLE public"),
    open_to_all("", f"GRANT SELECT ON ALL TABLES IN SCHEMA {SCHEMA} TO ROLE public"),
    guarded(
        "", f"GRANT SELECT ON FUTURE TABLES IN SCHEMA {SCHEMA} TO ROLE public", "MANAGE GRANTS ON ACCOUNT"
    ),
    guarded("AccessStatement::Revoke", "REVOKE SELECT ON TABLE hidden_table FROM ROLE public", OWN),
    guarded("", "REVOKE ROLE accountadmin FROM USER admin"),
    guarded("AccessStatement::GrantOwnership", "GRANT OWNERSHIP ON TABLE hidden_table TO ROLE public", OWN),
    guarded("AccessStatement::Show", "SHOW GRANTS ON TABLE hidden_table", "SELECT"),
    guarded("", "SHOW GRANTS TO ROLE hidden_role", OWN),
    guarded("", "SHOW GRANTS TO USER hidden_user", OWN),
    open_to_all("", "SHOW GRANTS ON ACCOUNT"),
    guarded("AccessStatement::UseSecondaryRoles", "USE SECONDARY ROLES accountadmin"),
]

POLICIES = [
    guarded(
        "Definition::Policy",
        "CREATE MASKING POLICY made AS (v INT) RETURNS INT -> v",
        create("MASKING POLICY"),
    ),
    guarded("Statement::Policy", "ALTER MASKING POLICY hidden_mask SET BODY -> 'x'", OWN),
    guarded(
        "",
        "ALTER TABLE hidden_table MODIFY COLUMN word SET MASKING POLICY hidden_mask",
        OWN,
        "APPLY ON MASKING POLICY hidden_mask",
    ),
    guarded(
        "",
        "CREATE TEMPORARY TABLE made (n INT) WITH ROW ACCESS POLICY hidden_filter ON (n)",
        "APPLY",
    ),
    guarded("", "ALTER TABLE hidden_table DROP ALL ROW ACCESS POLICIES"),
    guarded("", "SELECT * FROM TABLE(POLICY_REFERENCES(POLICY_NAME => 'hidden_mask'))", OWN),
]

LOADING = [
    guarded("Statement::Copy", "COPY INTO hidden_twin FROM @hidden_stage", "INSERT", READ_STAGE),
    guarded("Statement::Unload", "COPY INTO @hidden_stage/out/ FROM hidden_table", WRITE_STAGE, READ_TABLE),
    guarded("", "COPY INTO @~/out/ FROM hidden_table", "SELECT"),
    guarded("", "COPY INTO hidden_twin FROM @hidden_stage PURGE = TRUE", "INSERT", WRITE_STAGE),
    guarded(
        "",
        "COPY INTO hidden_twin FROM @hidden_stage ON_FILE_CHANGE = REPLACE",
        "INSERT",
        "DELETE",
        READ_STAGE,
    ),
    guarded("", "LIST @hidden_folder", "READ"),
    guarded("Statement::Put", "PUT file:///dev/null @hidden_stage"),
    guarded("Statement::Get", "GET @hidden_stage file:///dev/null"),
    guarded("", "CREATE STAGE made URL = 's3://b/' ENDPOINT = 'http://127.0.0.1'", create("STAGE"), CHOOSE),
    guarded("", "ALTER INTEGRATION hidden_mail SET DEFAULT_SUBJECT = 'x'", OWN, CHOOSE),
    guarded(
        "",
        "CREATE PIPE made ERROR_INTEGRATION = hidden_mail AS COPY INTO hidden_twin FROM @hidden_stage",
    ),
    guarded("Statement::List", "LIST @hidden_stage", "READ"),
    guarded("", "LIST @hidden_folder", "USAGE"),
    guarded("", f"LIST @{SCHEMA}.%hidden_table", OWN),
    guarded("Statement::Remove", "REMOVE @hidden_stage", WRITE_STAGE),
    guarded("", "SELECT $1 FROM @hidden_stage", "READ"),
    guarded("", "SELECT * FROM DIRECTORY(@hidden_stage)", "READ"),
    *(
        guarded("", f"SELECT {function}(@hidden_stage, 'hidden.csv')", "READ")
        for function in [
            "GET_PRESIGNED_URL",
            "BUILD_SCOPED_FILE_URL",
            "BUILD_STAGE_FILE_URL",
            "GET_ABSOLUTE_PATH",
        ]
    ),
    guarded("", "SELECT GET_RELATIVE_PATH(@hidden_folder, 'x')"),
    guarded("", "SELECT GET_STAGE_LOCATION(@hidden_folder)", "USAGE"),
    guarded(
        "",
        "SELECT * FROM TABLE(INFER_SCHEMA(LOCATION => '@hidden_stage', FILE_FORMAT => 'hidden_format'))",
        "READ",
        "USAGE ON FILE FORMAT hidden_format",
    ),
    guarded("", "SELECT * FROM ERROR_TABLE(hidden_table)", "SELECT ERROR TABLE"),
    guarded("", "SELECT * FROM TABLE(VALIDATE(hidden_table, JOB_ID => '{query}'))"),
    guarded(
        "", f"SELECT * FROM TABLE(VALIDATE(hidden_table, JOB_ID => '{UUID(int=0)}'))", "SELECT", "INSERT"
    ),
    guarded("", f"SELECT * FROM TABLE(VALIDATE_PIPE_LOAD('hidden_pipe', {HOUR_AGO}))", OWN),
    guarded("", f"SELECT * FROM TABLE(COPY_HISTORY('hidden_twin', {HOUR_AGO}))", "SELECT"),
    guarded("", "SELECT * FROM TABLE(EXTERNAL_TABLE_FILES('hidden_external'))", "SELECT"),
    guarded("Statement::TruncateErrors", "TRUNCATE ERROR_TABLE(hidden_table)", "TRUNCATE"),
    guarded("Statement::ReplayErrors", "ALTER TABLE hidden_table REPLAY ERRORS", OWN),
    guarded("Statement::UndoLoad", "ALTER TABLE hidden_table UNDO LOAD FILES = ('hidden.csv')"),
    guarded("Statement::AlterExternalTable", "ALTER EXTERNAL TABLE hidden_external REMOVE FILES ('x.csv')"),
    guarded("Statement::AlterPipe", "ALTER PIPE hidden_pipe SET PIPE_EXECUTION_PAUSED = TRUE", "OPERATE"),
    guarded("", "ALTER PIPE hidden_pipe REFRESH", "OPERATE"),
    guarded("", "ALTER PIPE hidden_pipe MARK LOADED", OWN, WRITE_TWIN, READ_STAGE),
    guarded("", "ALTER PIPE hidden_pipe RESET OFFSETS TO LATEST"),
    guarded("", "ALTER EXTERNAL TABLE hidden_external REFRESH", OWN, "READ ON STAGE hidden_folder"),
    guarded("", "SELECT * FROM TABLE(PIPE_USAGE_HISTORY(PIPE_NAME => 'hidden_pipe'))", "MONITOR"),
    guarded("", "SELECT SYSTEM$PIPE_STATUS('hidden_pipe')", "MONITOR"),
    guarded("", "SELECT * FROM TABLE(PIPE_AUDIT('hidden_pipe'))", "MONITOR"),
    guarded("", "SELECT * FROM TABLE(PIPE_LOADS('hidden_pipe'))", "MONITOR"),
    guarded("", f"SELECT * FROM TABLE(PIPE_THROUGHPUT('hidden_pipe', {HOUR_AGO}, 60))"),
    open_to_all("", "SELECT * FROM TABLE(PIPELINE_STATUS())"),
    open_to_all("", "SELECT * FROM TABLE(PIPE_USAGE_HISTORY())"),
    open_to_all("", "SELECT * FROM TABLE(NOTIFICATION_HISTORY())"),
    guarded(
        "", "SELECT SYSTEM$GET_AWS_SNS_IAM_POLICY('arn:aws:sns:us-east-1:123456789012:t', 'hidden_mail')"
    ),
    guarded("", "CALL SYSTEM$SEND_EMAIL('hidden_mail', 'a@example.org', 'Subject', 'Text')"),
    guarded(
        "",
        "CALL SYSTEM$SEND_SNOWFLAKE_NOTIFICATION(SNOWFLAKE.NOTIFICATION.TEXT_PLAIN('Text'),"
        " SNOWFLAKE.NOTIFICATION.INTEGRATION('hidden_mail'))",
    ),
]

# These answer only within a run, and about that run.
_OF_A_RUN = """SET_RETURN_VALUE GET_PREDECESSOR_RETURN_VALUE GET_TASK_GRAPH_CONFIG GET_ALERT_CONFIG
    TASK_RUNTIME_INFO PREDECESSORS_STATE TASK_COMPLETION_STATE CURRENT_USER_TASK_NAME"""

TASKS = [
    guarded("Statement::Task TaskVerb::Alter", "ALTER TASK hidden_task SUSPEND", "OPERATE"),
    guarded("", "ALTER TASK hidden_task MODIFY AS SELECT 2", OWN),
    guarded("", "ALTER ALERT hidden_alert SUSPEND", "OPERATE"),
    guarded("TaskVerb::Execute", "EXECUTE TASK hidden_task", "OPERATE"),
    guarded("", "EXECUTE ALERT hidden_alert", "OPERATE"),
    guarded("", "ALTER TASK hidden_task RESUME", OWN, "EXECUTE TASK ON ACCOUNT"),
    guarded("", "ALTER ALERT hidden_alert RESUME", OWN, "EXECUTE ALERT ON ACCOUNT"),
    guarded("TaskVerb::Retry", "EXECUTE TASK hidden_task RETRY LAST"),
    guarded("", "SELECT SYSTEM$TASK_DEPENDENTS_ENABLE('hidden_task')", "OPERATE"),
    guarded("", "SELECT SYSTEM$USER_TASK_CANCEL_ONGOING_EXECUTIONS('hidden_task')", "OPERATE"),
    guarded("", "SELECT * FROM TABLE(TASK_DEPENDENTS('hidden_task'))", "MONITOR"),
    *(
        open_to_all("", f"SELECT * FROM TABLE({function}())")
        for function in ["TASK_HISTORY", "ALERT_HISTORY", "CURRENT_TASK_GRAPHS", "COMPLETE_TASK_GRAPHS"]
    ),
    *(open_to_all("", f"SELECT SYSTEM${function}()") for function in _OF_A_RUN.split()),
]

DERIVED = [
    guarded(
        "Definition::Derived",
        f"CREATE DYNAMIC TABLE made {ON_DEMAND} AS SELECT * FROM hidden_table",
        "SELECT",
        create("DYNAMIC TABLE"),
    ),
    guarded(
        "",
        f"CREATE DYNAMIC TABLE made {ON_DEMAND} AS SELECT * FROM hidden_dynamic",
        "SELECT",
        "OPERATE",
        create("DYNAMIC TABLE"),
    ),
    guarded(
        "",
        "CREATE MATERIALIZED VIEW made AS SELECT * FROM hidden_table",
        "SELECT",
        create("MATERIALIZED VIEW"),
    ),
    guarded("", "CREATE DYNAMIC TABLE made CLONE hidden_dynamic", OWN, create("DYNAMIC TABLE")),
    guarded("", "CREATE STREAM made ON DYNAMIC TABLE hidden_dynamic", "SELECT", create("STREAM")),
    guarded("", "SELECT * FROM hidden_dynamic", "SELECT"),
    guarded("", "SELECT * FROM hidden_summary", "SELECT"),
    guarded("Statement::AlterDerived", "ALTER DYNAMIC TABLE hidden_dynamic REFRESH", "OPERATE"),
    guarded("", "ALTER DYNAMIC TABLE hidden_dynamic SUSPEND", "OPERATE"),
    guarded("", "ALTER DYNAMIC TABLE hidden_dynamic SET TARGET_LAG = '1 day'", "OPERATE"),
    guarded("", "ALTER DYNAMIC TABLE hidden_dynamic SET TARGET_LAG = '1 day' COMMENT = 'x'", OWN),
    guarded("", "ALTER DYNAMIC TABLE hidden_dynamic CLUSTER BY (word)", OWN),
    guarded("", "ALTER MATERIALIZED VIEW hidden_summary SUSPEND", OWN),
    guarded("", "ALTER MATERIALIZED VIEW hidden_summary SET SECURE", OWN),
    *(
        open_to_all("", f"SELECT * FROM TABLE({function}())")
        for function in [
            "DYNAMIC_TABLES",
            "DYNAMIC_TABLE_GRAPH_HISTORY",
            "DYNAMIC_TABLE_REFRESH_HISTORY",
            "MATERIALIZED_VIEW_REFRESH_HISTORY",
        ]
    ),
]

SCRIPTS = [
    guarded("Statement::Script ScriptStatement::Call", "CALL hidden_procedure()", "USAGE"),
    guarded("ScriptStatement::Block", "BEGIN DELETE FROM hidden_table; END", "DELETE"),
    guarded("ScriptStatement::ExecuteImmediate", "EXECUTE IMMEDIATE 'DELETE FROM hidden_table'", "DELETE"),
    guarded(
        "Statement::Template",
        "DECLARE name VARCHAR DEFAULT 'hidden_table'; BEGIN DROP TABLE IDENTIFIER(:name); END",
        OWN,
    ),
    guarded(
        "",
        "WITH p AS PROCEDURE () RETURNS VARCHAR LANGUAGE JAVASCRIPT"
        " AS $$ snowflake.execute({sqlText: 'DELETE FROM hidden_table'}) $$ CALL p()",
        "DELETE",
    ),
]

# The test fills in the administrator's {query}, {session} and open {transaction}.
SESSIONS = [
    guarded("Statement::Use", "USE DATABASE hidden_database", "USAGE"),
    guarded("", "USE SCHEMA vault.hidden_schema", "USAGE"),
    guarded("", "USE WAREHOUSE hidden_warehouse", "USAGE"),
    guarded("", "USE ROLE accountadmin"),
    open_to_all("Statement::AlterSession", "ALTER SESSION SET QUERY_TAG = 'mine'"),
    open_to_all("Statement::Transaction TransactionCommand::Begin", "BEGIN"),
    open_to_all("Statement::Commit", "COMMIT"),
    open_to_all("Statement::Rollback", "ROLLBACK"),
    open_to_all("TransactionCommand::ShowLocks", "SHOW LOCKS IN ACCOUNT"),
    open_to_all("TransactionCommand::ShowTransactions", "SHOW TRANSACTIONS IN ACCOUNT"),
    guarded("", "SELECT SYSTEM$ABORT_TRANSACTION({transaction})"),
    open_to_all("", "SELECT SYSTEM$CANCEL_QUERY('{query}'), SYSTEM$CANCEL_ALL_QUERIES({session})"),
    open_to_all("", "SELECT SYSTEM$WAIT(0)"),
    guarded("", "SELECT * FROM TABLE(RESULT_SCAN('{query}'))"),
    guarded("", "SELECT * FROM TABLE(GET_QUERY_OPERATOR_STATS('{query}'))"),
    *(
        open_to_all("", f"SELECT * FROM TABLE({call}RESULT_LIMIT => 10000)) {OF_OTHERS}")
        for call in [
            "QUERY_HISTORY(",
            "QUERY_HISTORY_BY_USER('ADMIN', ",
            "QUERY_HISTORY_BY_SESSION({session}, ",
            "QUERY_HISTORY_BY_WAREHOUSE('COMPUTE_WH', ",
        ]
    ),
]

LISTINGS = [
    *(
        open_to_all(kinds, f"SHOW {subject} IN {scope}")
        for kinds, subject in [
            ("Statement::Show ShowSubject::Listing Listing::Objects", "OBJECTS"),
            ("Listing::Columns", "COLUMNS"),
            ("Listing::PrimaryKeys", "PRIMARY KEYS"),
            ("Listing::UniqueKeys", "UNIQUE KEYS"),
            ("Listing::ImportedKeys", "IMPORTED KEYS"),
            ("Listing::ExportedKeys", "EXPORTED KEYS"),
            ("Listing::Indexes", "INDEXES"),
            ("ShowSubject::UserFunctions", "USER FUNCTIONS"),
            ("", "TABLES HISTORY"),
        ]
        for scope in ["ACCOUNT", f"SCHEMA {SCHEMA}"]
    ),
    open_to_all("", "SHOW DATABASES HISTORY"),
    open_to_all("", "DESCRIBE DATABASE vault"),
    open_to_all("", f"DESCRIBE SCHEMA {SCHEMA}"),
    open_to_all("ShowSubject::Variables", "SHOW VARIABLES"),
    guarded("", "SHOW COLUMNS IN TABLE hidden_table", "REFERENCES"),
    guarded("ShowSubject::Parameters", "SHOW PARAMETERS IN TABLE hidden_table", "SELECT"),
    guarded("", "SHOW PARAMETERS FOR USER hidden_user", "MONITOR"),
    open_to_all("", "DROP VIEW IF EXISTS hidden_table"),
]


def _for_every_kind(each: Thing) -> list[Case]:
    target = f"{each.kind} {each.written}"
    plural = each.kind.removesuffix("Y") + ("IES" if each.kind.endswith("Y") else "S")
    to_comment = "MODIFY" if each.variant in ("Database", "Schema", "Warehouse") else OWN
    return [
        guarded("Statement::Drop", f"DROP {target}", OWN),
        open_to_all("", f"DROP {each.kind} IF EXISTS {each.written}"),
        guarded("", f"COMMENT ON {target} IS 'x'", to_comment),
        guarded(
            "",
            f"SELECT GET_DDL('{each.short_kind}', '{each.written}')",
        ),
        open_to_all("ShowSubject::Objects", f"SHOW {plural} IN ACCOUNT"),
        *(
            []
            if each.variant in ("Role", "ResourceMonitor")
            else [guarded("Statement::Describe", f"DESCRIBE {target}", OWN)]
        ),
    ]


_FIRST_OF_KIND = {each.kind: each for each in reversed(THINGS)}.values()

CASES = [
    *QUERIES,
    *CHANGES,
    *CREATIONS,
    *ALTERATIONS,
    *USERS,
    *GRANTS,
    *POLICIES,
    *LOADING,
    *TASKS,
    *DERIVED,
    *SCRIPTS,
    *SESSIONS,
    *LISTINGS,
    *(case for each in _FIRST_OF_KIND for case in _for_every_kind(each)),
]
