"""Public graphs: their pinned downloads, and their cut into sites."""
