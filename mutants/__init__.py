"""Mutation testing: plant small bugs in `sharness_protocol` by rule, and count how many the checks catch."""
