# @package _global_
# Generated scale-free, small-world and bipartite sites, four of each, for FedStar to sort.
defaults:
  - override /strategy: fedstar
  - override /dataset: families
sites: 12
rounds: 40
