# @package _global_
# The site's own Adam takes the steps, and the proximal term needs two.
strategy:
  local_lr: 0.15
  local_steps: 2
