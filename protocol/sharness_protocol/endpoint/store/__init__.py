"""What an endpoint keeps on disk."""
