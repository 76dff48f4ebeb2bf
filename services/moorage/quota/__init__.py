"""Kueue's quota: a tree of cohorts and queues and its workloads in, decisions out."""
