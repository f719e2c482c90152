# @package _global_
dataset:
  kind: triples
  name: triples
model:
  width: 64
  layers: 1
  dropout: 0.1
  scaling: none
strategy:
  personal_lr: 0.03
  server_lr: 0.03
alone_lr: 0.03
weight_decay: 0.00001
batch_size: 1024
eval_every: 10
