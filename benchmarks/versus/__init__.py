"""Moorage beside kube-scheduler, on empty clusters and on full ones."""
