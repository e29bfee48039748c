"""The side of the firewall that needs I/O: the policy file, and the owner's own check."""
