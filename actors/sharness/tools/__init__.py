"""What an agent or its owner can ask of a running endpoint, by MCP or with a command."""
