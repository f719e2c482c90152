# @package _global_
# All 60,000 images. It has not been run to its end.
defaults:
  - feddk_cifar
  - _self_
sites: 100
rounds: 2000
fraction: 0.1
eval_every: 100
dataset:
  per_site: null
  split: [0.7, 0.1, 0.2]
