# @package _global_
strategy:
  name: pooled
# Every site scores the whole graph, which would cost more than the training.
eval_every: 5
