"""The draft for a node table and an edge table, which may be a typed graph or a log."""
