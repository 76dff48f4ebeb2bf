"""Reads the manifests that a command is given, and checks them before any is sent."""
