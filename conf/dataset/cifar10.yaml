# @package _global_
defaults:
  - images
  - _self_
dataset:
  name: cifar10
  public: CIFAR10
