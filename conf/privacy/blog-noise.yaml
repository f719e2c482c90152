# @package _global_
# Perturbation, no differential privacy guarantee.
privacy:
  name: blog-noise
model:
  centre: false
