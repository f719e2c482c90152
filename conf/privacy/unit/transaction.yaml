# @package _global_
# The noise is largest under this unit. A tighter clip wastes less of it, and smaller steps need more rounds.
defaults:
  - own_rows
  - _self_
privacy:
  clip: 0.25
rounds: 100
