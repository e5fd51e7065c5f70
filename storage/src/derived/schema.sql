-- In these tables `record` is JSON. They are apart from objects, because a refresh is no change of schema.
CREATE TABLE refresh_states (
  table_id BIGINT NOT NULL PRIMARY KEY,
  record TEXT NOT NULL
);

-- The version of each source that a dynamic table or materialized view has the rows of.
CREATE TABLE refresh_sources (
  source_id BIGINT NOT NULL,
  table_id BIGINT NOT NULL,
  version BIGINT NOT NULL,
  holds_history BIGINT NOT NULL,
  PRIMARY KEY (source_id, table_id)
);
CREATE INDEX refresh_sources_by_table ON refresh_sources (table_id);

CREATE TABLE refreshes (
  table_id BIGINT NOT NULL,
  serial BIGINT NOT NULL,
  data_time BIGINT NOT NULL,
  record TEXT NOT NULL,
  PRIMARY KEY (table_id, serial)
);
CREATE INDEX refreshes_by_time ON refreshes (data_time);
