# @package _global_
dataset:
  kind: interactions
  name: interactions
model:
  width: 32
  layers: 1
  scaling: none
strategy:
  personal_lr: 0.02
alone_lr: 0.02
weight_decay: 0.0004
eval_every: 10
