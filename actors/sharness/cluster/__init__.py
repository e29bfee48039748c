"""Running actors for real: setting them up, their processes, and who restarts them."""
