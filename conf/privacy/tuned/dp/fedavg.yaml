# @package _global_
# Here the site's own Adam takes the step.
strategy:
  local_lr: 0.3
