# @package _global_
defaults:
  - interactions
  - _self_
dataset:
  name: platforms
  public: [MovieLens-small, FilmTrust]
