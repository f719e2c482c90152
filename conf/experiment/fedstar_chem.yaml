# @package _global_
# One set of molecules at each of seven sites. Their columns differ, so FedStar shares structure alone.
defaults:
  - override /strategy: fedstar
  - override /dataset: chem
  - override /model: gin
rounds: 200
eval_every: 10
