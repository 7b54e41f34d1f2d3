"""The Kubernetes operator. It reads resources and projector status, never a user's Kafka, Redis or Secrets."""
