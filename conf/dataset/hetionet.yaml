# @package _global_
defaults:
  - triples
  - _self_
dataset:
  name: hetionet
  public: Hetionet-5k
