"""The built-in plugins, under kube-scheduler's names."""
