"""A site's data in memory, as every loader gives it and every model takes it. Nothing here reads a file."""
