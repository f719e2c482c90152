"""`fedatlas init` and `check`: the guesses that lead to a site's folder, and its faults. No loader imports them."""
