"""A database in memory, and the model inputs that are computed from it as of each example's time."""
