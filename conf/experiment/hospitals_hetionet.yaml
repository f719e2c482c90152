# @package _global_
# The facts of a sample of Hetionet, dealt out to three hospitals.
defaults:
  - override /strategy: fedstar
  - override /dataset: hetionet
eval_every: 50
model:
  width: 32
