# @package _global_
# The generated banks have some 200 positives between them, which is enough for larger steps.
strategy:
  server_lr: 0.02
