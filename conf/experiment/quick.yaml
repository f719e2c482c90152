# @package _global_
# A good model within ten rounds. Chosen on the validation data of Cora, CiteSeer and Photo.
eval_every: 1
weight_decay_warmup: 25
model:
  width: 32
  centre: true
strategy:
  server_lr: 0.1
