# @package _global_
defaults:
  - interactions
  - _self_
dataset:
  name: movielens
  public: MovieLens-small
