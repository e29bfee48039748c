"""Recordings of real actors: reading them, replaying them, and merging them into one Trace."""
