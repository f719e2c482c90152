"""Speed and scale, beside the peers."""
