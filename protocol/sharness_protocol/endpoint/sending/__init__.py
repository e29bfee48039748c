"""The one way out: from a request to an outbox, and back with the outcome."""
