# @package _global_
dataset:
  kind: tu
  name: tu
model:
  layers: 3
  batch_norm: true
  dropout: 0.25
  scaling: signed_log
strategy:
  local_optimizer: adam
  local_lr: 0.002
  local_steps: 3
  personal_lr: 0.002
  # After local Adam steps, a second Adam on the server lost 6 points on NCI1.
  server_optimizer: average
  server_lr: 0.003
alone_lr: 0.002
weight_decay: 0.0001
batch_size: 64
lr_decay: 0.9
eval_every: 5
