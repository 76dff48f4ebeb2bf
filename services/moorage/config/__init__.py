"""KubeSchedulerConfiguration into profiles."""
