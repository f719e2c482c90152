"""PyG graphs that a caller gives in Python."""
