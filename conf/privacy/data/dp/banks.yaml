# @package _global_
privacy:
  unit: transaction
# An account is often unlike those that it pays, so its own columns need their own weights.
model:
  root: true
