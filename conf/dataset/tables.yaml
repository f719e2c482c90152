# @package _global_
dataset:
  kind: tables
  name: tables
  sites: []
model:
  root: true
  width: 32
  scaling: none
weight_decay: 0.01
eval_every: 5
