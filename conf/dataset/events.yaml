# @package _global_
dataset:
  kind: events
  name: events
model:
  width: 16
  layers: 1
  scaling: none
strategy:
  personal_lr: 0.03
  server_lr: 0.03
alone_lr: 0.03
weight_decay: 0.00001
batch_size: 128
eval_every: 10
