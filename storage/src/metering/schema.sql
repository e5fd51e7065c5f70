-- For how long a warehouse, pipe, task or alert was at work in each hour. The names are its latest in that hour.
CREATE TABLE compute_usage (
    hour_start BIGINT NOT NULL,
    object_id BIGINT NOT NULL,
    kind TEXT NOT NULL,
    database_name TEXT,
    schema_name TEXT,
    name TEXT NOT NULL,
    micros BIGINT NOT NULL,
    nanocredits BIGINT NOT NULL,
    PRIMARY KEY (hour_start, object_id)
);

-- Apart from objects, because using a warehouse is no change of schema.
CREATE TABLE monitor_usage (
    monitor_id BIGINT PRIMARY KEY,
    period_start BIGINT NOT NULL,
    nanocredits BIGINT NOT NULL
);
