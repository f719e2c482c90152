# @package _global_
eval_every: 2
weight_decay: 0.00125
model:
  input_dropout: 0.5
strategy:
  local_optimizer: sgd
  local_lr: 1.0
  local_steps: 2
