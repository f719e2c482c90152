"""How good a site's models are, how they are blended, and what joining gained. Nothing here trains a network."""
