"""What an agent or its owner can ask of a running endpoint, by MCP, by HTTP or with a command."""
