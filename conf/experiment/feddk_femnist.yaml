# @package _global_
# FEMNIST with one writer a site, shrunk to fit a CPU.
defaults:
  - override /strategy: feddk
  - override /dataset: femnist
sites: 40
rounds: 150
fraction: 0.2
eval_every: 25
batch_size: 32
lr_decay: 0.8
strategy:
  local_lr: 0.1
  local_steps: 4
  server_optimizer: average
