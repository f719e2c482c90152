# @package _global_
dataset:
  kind: banks
  name: banks
model:
  scaling: none
