"""Fitting the models that a site compares. All of it stays at the site."""
