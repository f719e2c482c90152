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
  local_lr: 0.1
  server_lr: 0.005
  personal_lr: 0.003
alone_lr: 0.003
batch_size: 64
eval_every: 10
