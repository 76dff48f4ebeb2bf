"""Runs scheduler_perf workloads against a local cluster, and reports where the time went."""
