# @package _global_
defaults:
  - tu
  - _self_
dataset:
  name: chem
  public: [MUTAG, BZR, COX2, DHFR, PTC_MR, AIDS, NCI1]
model:
  personal_ends: true
