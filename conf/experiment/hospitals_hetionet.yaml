# @package _global_
# The facts of a sample of Hetionet, dealt out to three hospitals.
defaults:
  - override /strategy: fedstar
  - override /dataset: hetionet
rounds: 40
eval_every: 20
model:
  width: 32
