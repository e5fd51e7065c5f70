-- Clustering and search optimization.

-- The last commit that moved the table's rows without changing them.
ALTER TABLE table_heads ADD COLUMN rewritten_version BIGINT NOT NULL DEFAULT 0;

-- The range of a clustering key in a partition. A row whose signature is not that of the table's key means nothing.
-- The partitions of a run that are not pending do not overlap.
CREATE TABLE clustered_partitions (
    partition_id BIGINT PRIMARY KEY,
    table_id BIGINT NOT NULL,
    signature BIGINT NOT NULL,
    run BIGINT NOT NULL,
    is_pending BIGINT NOT NULL,
    survey TEXT NOT NULL
);
CREATE INDEX clustered_partitions_by_run ON clustered_partitions (table_id, run);

CREATE TABLE clustering_errors (
    table_id BIGINT NOT NULL,
    failed_at BIGINT NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (table_id, failed_at)
);

-- The Bloom filter of a column in a partition. Its pieces have consecutive ids, and clones share them.
CREATE TABLE search_filters (
    partition_id BIGINT NOT NULL,
    field_id BIGINT NOT NULL,
    table_id BIGINT NOT NULL,
    -- Of a NUMBER column when the filter was built.
    scale BIGINT NOT NULL,
    first_piece BIGINT NOT NULL,
    piece_count BIGINT NOT NULL,
    byte_count BIGINT NOT NULL,
    PRIMARY KEY (partition_id, field_id)
);
CREATE INDEX search_filters_by_table ON search_filters (table_id, field_id);
CREATE INDEX search_filters_by_piece ON search_filters (first_piece);

CREATE TABLE filter_pieces (
    id BIGINT PRIMARY KEY,
    bits BYTEA NOT NULL
);
INSERT INTO counters (name, value) VALUES ('filter piece', 0);

-- What each service did for a table in each hour. The names are the table's latest in that hour.
CREATE TABLE layout_work (
    service TEXT NOT NULL,
    hour_start BIGINT NOT NULL,
    table_id BIGINT NOT NULL,
    schema_id BIGINT NOT NULL,
    database_id BIGINT NOT NULL,
    database_name TEXT,
    schema_name TEXT,
    name TEXT NOT NULL,
    micros BIGINT NOT NULL,
    byte_count BIGINT NOT NULL,
    row_count BIGINT NOT NULL,
    PRIMARY KEY (service, hour_start, table_id)
);
