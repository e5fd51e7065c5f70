-- The tables that only a catalog in PostgreSQL has.

-- One row. The shared folder holds the same id, for certain once `has_folder` is set.
CREATE TABLE cluster (
    id TEXT NOT NULL,
    has_folder BIGINT NOT NULL
);

-- One row for each start of a node. It stays for a day after its node has gone, which may still ask about a commit.
CREATE TABLE nodes (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Its sessions' ids leave this remainder.
    slot BIGINT NOT NULL,
    -- Tells its data folder from any other.
    home TEXT NOT NULL,
    -- Is in the names of its sessions in PostgreSQL.
    run TEXT NOT NULL,
    -- The number that the node gave to its latest commit.
    last_commit BIGINT NOT NULL DEFAULT 0,
    gone_at BIGINT
);
CREATE UNIQUE INDEX live_nodes ON nodes (slot) WHERE gone_at IS NULL;

-- Apart from nodes, because it is written without the write lock.
CREATE TABLE heartbeats (
    node_id BIGINT PRIMARY KEY,
    beats BIGINT NOT NULL DEFAULT 0,
    -- Every pin on the node has seen this version.
    oldest_pin BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE lease_holders (
    lease_id BIGINT PRIMARY KEY,
    node_id BIGINT NOT NULL
);

-- The node that carries out an open run of a task graph.
CREATE TABLE run_holders (
    run_id BIGINT PRIMARY KEY,
    node_id BIGINT NOT NULL
);
