"""Keeping a folder through accidents: backing it up, restoring it, and repairing a store."""
