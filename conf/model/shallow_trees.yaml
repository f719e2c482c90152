# @package _global_
# For a database. Its many aggregates are alike, and a few deep trees would fit their noise.
defaults:
  - trees
  - _self_
model:
  max_depth: 3
  learning_rate: 0.07
  l2: 20
rounds: 200
