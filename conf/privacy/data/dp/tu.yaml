# @package _global_
# The rates of privacy=dp are for a plain step at the site and Adam at the server. Split noise needs that form, too.
strategy:
  local_optimizer: sgd
  server_optimizer: adam
