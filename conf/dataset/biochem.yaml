# @package _global_
defaults:
  - chem
  - _self_
dataset:
  name: biochem
  public: [MUTAG, BZR, COX2, DHFR, PTC_MR, AIDS, NCI1, ENZYMES, DD, PROTEINS]
