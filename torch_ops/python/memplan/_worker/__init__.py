"""The worker of the memplan command for eager models. cli/job.h has the protocol."""
