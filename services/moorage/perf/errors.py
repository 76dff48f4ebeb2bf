"""Failures of one workload, after which the next still runs."""


class WorkloadFailed(Exception):
    """The workload could not be played to its end."""
