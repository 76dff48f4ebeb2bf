apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: moorage
  # For `explain` and `simulate`. The bridge leaves these pods to kube-scheduler.
  - schedulerName: default-scheduler
