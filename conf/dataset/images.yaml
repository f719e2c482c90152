# @package _global_
dataset:
  kind: images
  name: images
model:
  name: cnn
  width: 128
  dropout: 0.25
  scaling: none
strategy:
  local_optimizer: sgd
  local_lr: 0.05
  server_lr: 0.002
  personal_lr: 0.001
alone_lr: 0.001
batch_size: 64
eval_every: 10
