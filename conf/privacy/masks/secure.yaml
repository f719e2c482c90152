# @package _global_
# Split noise allows for half of each cohort siding with the server.
privacy:
  colluders: half
