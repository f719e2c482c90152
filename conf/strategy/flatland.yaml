# @package _global_
strategy:
  name: flatland
model:
  name: lorentz
