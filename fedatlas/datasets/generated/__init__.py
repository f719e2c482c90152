"""Generated banks, hospitals, logs, graphs and vectors, which need no download."""
