# @package _global_
# Each value of the descriptor gets its own noise.
strategy:
  descriptor_width: 32
