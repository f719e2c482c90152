# @package _global_
# About 80,000 images. It has not been run to its end.
defaults:
  - feddk_femnist
  - _self_
sites: 360
rounds: 2000
fraction: 0.03
eval_every: 100
