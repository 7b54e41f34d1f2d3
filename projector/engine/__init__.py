"""The Kafka side: route, reduce, restore, publishing and their wire formats. No other package talks to Kafka."""
