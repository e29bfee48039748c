"""What an operator sees of a running process: its health and its metrics."""
