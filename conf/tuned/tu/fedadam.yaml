# @package _global_
# The dataset sets plain averaging, and this baseline is its Adam.
strategy:
  server_optimizer: adam
