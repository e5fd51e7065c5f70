-- Where a pipe goes on reading each Kafka partition.
CREATE TABLE kafka_offsets (
    pipe_key BIGINT NOT NULL,
    topic TEXT NOT NULL,
    partition_number BIGINT NOT NULL,
    topic_id TEXT,
    next_offset BIGINT NOT NULL,
    fence BIGINT NOT NULL,
    fault TEXT,
    PRIMARY KEY (pipe_key, topic, partition_number)
);

-- The channels of streaming pipes.
CREATE TABLE channels (
    pipe_key BIGINT NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (pipe_key, name)
);
