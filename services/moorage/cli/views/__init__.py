"""The commands that read a cluster, and how they show it."""
