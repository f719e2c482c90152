"""A site under differential privacy: a noised release track, and a private track that never sends anything."""
