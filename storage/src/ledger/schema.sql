-- The load ledger.

-- How often a table has been truncated. A table without a row never was.
CREATE TABLE load_epoch (
    table_id BIGINT NOT NULL PRIMARY KEY,
    epoch BIGINT NOT NULL
);

-- What a table holds of a file, or what a pipe has seen of it.
CREATE TABLE load_head (
    scope_kind TEXT NOT NULL,
    scope_id BIGINT NOT NULL,
    file_key TEXT NOT NULL,
    generation BIGINT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (scope_kind, scope_id, file_key)
);

CREATE TABLE load_history (
    mark BIGINT NOT NULL PRIMARY KEY,
    table_id BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    pipe_key BIGINT,
    loaded_at BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX load_history_by_table ON load_history (table_id, epoch, loaded_at);
CREATE INDEX load_history_by_pipe ON load_history (pipe_key, mark, loaded_at);
