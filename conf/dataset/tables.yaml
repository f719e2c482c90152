# @package _global_
dataset:
  kind: tables
  name: tables
  sites: []
model:
  scaling: none
