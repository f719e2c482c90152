# @package _global_
# The facts of UMLS, dealt out to three hospitals.
defaults:
  - override /strategy: fedstar
  - override /dataset: umls
