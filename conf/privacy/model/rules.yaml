# @package _global_
# One release. A spare attempt is charged as much again, so there is only one.
privacy:
  spare_attempts: 1
rounds: 1
