"""Reduces Kafka topics into Redis, exactly once, and answers queries over the rows."""
