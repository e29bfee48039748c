"""The owner's console: a page on loopback, and the server that calls each agent's owner tools for it."""
