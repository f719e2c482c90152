# @package _global_
# Odd and even sites number Cora's classes differently. FedDK has to find that out.
defaults:
  - override /strategy: feddk
  - override /dataset: cora
sites: 10
dataset:
  partition: random
  label_groups: 2
