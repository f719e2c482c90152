# @package _global_
# One generated bipartite site among seven scale-free ones. FedStar gives it less weight.
defaults:
  - override /strategy: fedstar
  - override /dataset: families
sites: 8
rounds: 40
dataset:
  families: [scale_free, scale_free, scale_free, scale_free, scale_free, scale_free, scale_free, bipartite]
