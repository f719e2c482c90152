"""What FedAtlas is timed against."""
