"""One conversation at one endpoint."""
