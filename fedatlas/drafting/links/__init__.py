"""Drafting how a file of links is read."""
