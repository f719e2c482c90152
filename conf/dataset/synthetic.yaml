# @package _global_
dataset:
  kind: synthetic
  name: synthetic
model:
  name: mlp
  layers: 1
  scaling: none
weight_decay: 0.0
