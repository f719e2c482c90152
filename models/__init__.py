"""Networks, and the graph inputs that they take."""
