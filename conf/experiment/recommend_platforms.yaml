# @package _global_
# MovieLens and FilmTrust as two platforms with no user or item in common.
defaults:
  - override /strategy: fedstar
  - override /dataset: platforms
