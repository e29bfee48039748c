"""What needs an owner: finding it, telling of it, and the log of what an agent did."""
