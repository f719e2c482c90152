# @package _global_
# The last layer stays at the site, so there must be one before it to share.
model:
  head: true
