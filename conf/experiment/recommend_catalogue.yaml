# @package _global_
# MovieLens with its users dealt out to three platforms, which share its catalogue.
defaults:
  - override /strategy: fedstar
  - override /dataset: movielens
