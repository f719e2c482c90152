# @package _global_
# Under `entity`, `transaction` and `account` the model is by default a perceptron, which `head` gives one hidden layer.
model:
  head: true
strategy:
  server_lr: 0.02
