# @package _global_
# Noise grows with the root of the number of parameters, so the model is small and the run short.
privacy:
  name: dp
  gain_share: 0.05
model:
  layers: 1
  width: 16
  head: false
  root: false
  centre: false
  batch_norm: false
  dropout: 0.0
  input_dropout: 0.0
strategy:
  local_steps: 1
  local_lr: 1.0
  personal_lr: 0.01
  server_lr: 0.15
rounds: 50
eval_every: 5
weight_decay: 0.0
