# Two trade-offs in one cluster. A pod chooses with spec.schedulerName.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  # Scores every node, so a preference for one node among thousands is always seen.
  - schedulerName: default-scheduler
  # Stops at the first 2% of the nodes that fit, and starts the next search after them.
  - schedulerName: batch
    percentageOfNodesToScore: 2
