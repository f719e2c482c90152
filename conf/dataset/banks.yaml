# @package _global_
dataset:
  kind: banks
  name: banks
model:
  root: true
  width: 32
  scaling: none
weight_decay: 0.01
eval_every: 5
rounds: 80
