"""Reads, searches and exports an endpoint's certified history, without asking its Node."""
