"""Kubernetes objects: types, defaults, validation, quantities and selectors."""
