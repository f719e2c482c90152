# @package _global_
# Three networks up to their sixth window of ten. Go on with: fedatlas extend RUN_DIR dataset.window=7
defaults:
  - override /strategy: fedstar
  - override /dataset: networks
dataset:
  window: 6
