# @package _global_
# Every round is charged, and so is each spare attempt. A run that runs out of them ends with the rounds that it has.
privacy:
  spare_attempts: 1
rounds: 12
# The rounds solve for one answer, so only the last is scored.
eval_every: 1000
