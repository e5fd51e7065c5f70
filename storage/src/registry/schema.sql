-- The staged files that a directory table or an external table knows. A file that changes gets a new row.
CREATE TABLE registered_files (
    owner_id BIGINT NOT NULL,
    file_key TEXT NOT NULL,
    added_version BIGINT NOT NULL,
    removed_version BIGINT,
    registered_at BIGINT NOT NULL,
    facts TEXT NOT NULL,
    PRIMARY KEY (owner_id, added_version, file_key)
);
CREATE UNIQUE INDEX live_registered_files ON registered_files (owner_id, file_key) WHERE removed_version IS NULL;

CREATE TABLE registry_refreshes (
    owner_id BIGINT PRIMARY KEY,
    refreshed_at BIGINT NOT NULL
);
