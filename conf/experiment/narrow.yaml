# @package _global_
# FlatLand on Cora with four hidden units, which need less regularising than the tuned width does.
defaults:
  - override /strategy: flatland
  - override /dataset: cora
sites: 10
weight_decay: 0.0005
model:
  width: 4
  input_dropout: 0.0
strategy:
  server_lr: 0.02
  personal_lr: 0.003
