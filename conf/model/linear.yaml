# @package _global_
model:
  name: linear
rounds: 12
# The rounds solve for one answer, so only the last is scored.
eval_every: 1000
