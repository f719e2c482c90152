# @package _global_
defaults:
  - events
  - _self_
dataset:
  name: networks
  public: [CollegeMsg, BitcoinOTC, BitcoinAlpha]
