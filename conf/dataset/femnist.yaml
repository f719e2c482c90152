# @package _global_
defaults:
  - images
  - _self_
dataset:
  name: femnist
  public: FEMNIST
