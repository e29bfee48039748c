"""Runtimes that wake someone else's agent: a command, a webhook or an A2A server. And the A2A gateway.

Each is an ordinary client on `serve`, with the runtime token and nothing more.
"""
