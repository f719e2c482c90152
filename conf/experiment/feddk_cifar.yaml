# @package _global_
# CIFAR-10 with every other site's images upside down, shrunk to fit a CPU. Add strategy.k=2 to skip the probe.
defaults:
  - override /strategy: feddk
  - override /dataset: cifar10
sites: 10
rounds: 100
eval_every: 20
dataset:
  per_site: 1500
  split: [0.6, 0.1, 0.3]
  rotation_groups: 2
batch_size: 32
lr_decay: 0.8
strategy:
  local_lr: 0.1
  local_steps: 4
  server_optimizer: average
