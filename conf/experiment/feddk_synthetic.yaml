# @package _global_
# The FedDK paper's Synthetic(1,1). Every strategy gets the paper's optimisers: local SGD, then plain averaging.
defaults:
  - override /strategy: feddk
  - override /dataset: synthetic
sites: 100
rounds: 200
fraction: 0.1
eval_every: 50
strategy:
  local_optimizer: sgd
  local_lr: 0.01
  local_steps: 5
  server_optimizer: average
