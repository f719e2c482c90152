# @package _global_
model:
  name: rules
rounds: 1
