# @package _global_
# Few bytes on the wire: a narrow model, and a tenth of each update. Chosen on Cora's validation data.
model:
  width: 16
strategy:
  top_k: 0.1
  server_lr: 0.08
