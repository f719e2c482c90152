# @package _global_
eval_every: 10
weight_decay: 0.0005
model:
  input_dropout: 0.5
