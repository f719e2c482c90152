"""The strategies. Each has settings (no torch), a server half and a site half (no flwr)."""
