# @package _global_
model:
  name: linear
rounds: 12
