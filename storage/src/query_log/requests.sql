
-- The requests of the SQL API that have changed something, for a day, so that a retry does not do it again.
CREATE TABLE request_runs (
    request_key TEXT NOT NULL PRIMARY KEY,
    query_id TEXT NOT NULL,
    is_retry BIGINT NOT NULL,
    is_finished BIGINT NOT NULL,
    noted_at BIGINT NOT NULL
);
CREATE INDEX request_runs_by_time ON request_runs (noted_at);
