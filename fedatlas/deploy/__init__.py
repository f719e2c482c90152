"""Kits for real sites: keys, certificates, compose files and guides."""
