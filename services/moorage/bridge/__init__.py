"""Keeps the store a copy of a Kubernetes cluster, and carries placements out there."""
