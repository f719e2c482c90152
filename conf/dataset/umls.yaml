# @package _global_
defaults:
  - triples
  - _self_
dataset:
  name: umls
  public: UMLS
