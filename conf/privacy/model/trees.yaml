# @package _global_
# Each leaf gets its own noise, so the trees are small and few.
model:
  name: trees
  max_depth: 3
  learning_rate: 0.3
rounds: 30
