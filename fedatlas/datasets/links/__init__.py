"""Datasets of links: users and items, typed triples, and events in time."""
