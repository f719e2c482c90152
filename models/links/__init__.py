"""Ranking the missing end of a link."""
