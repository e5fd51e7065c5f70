"""Kafka JSON into a table, against a consumer that does nothing with the records."""
