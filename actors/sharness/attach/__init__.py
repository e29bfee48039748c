"""Where agents attach: `/ws`, `/mcp` and `/tools`, on one loopback port."""
