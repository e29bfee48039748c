"""What people do with the engine: explore, record, replay, shrink and test."""
