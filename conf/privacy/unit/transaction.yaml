# @package _global_
# The noise is largest under this unit. A tighter clip wastes less of it, and many small steps average it out.
defaults:
  - own_rows
  - _self_
privacy:
  clip: 0.25
strategy:
  server_lr: 0.01
rounds: 150
