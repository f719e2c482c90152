"""Linear models: the fitted member, and Newton's method on the sums of many sites."""
