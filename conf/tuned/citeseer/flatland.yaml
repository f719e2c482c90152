# @package _global_
eval_every: 2
weight_decay: 0.00125
model:
  input_dropout: 0.5
strategy:
  server_lr: 0.04
  personal_lr: 0.0003
