"""A real Kafka and a real Redis on loopback, for the demo and the tests alike. Starts processes, fetches programs."""
