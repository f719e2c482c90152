# @package _global_
# The seven sets of molecules and three of proteins, one at each site.
defaults:
  - override /strategy: fedstar
  - override /dataset: biochem
  - override /model: gin
rounds: 200
eval_every: 10
