"""The Redis side: rows, tokens and indexes. No other package talks to Redis."""
