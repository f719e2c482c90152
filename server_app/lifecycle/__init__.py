"""What a job does around its rounds: enrolment, checkpoints, closing, and the jobs that train nothing."""
