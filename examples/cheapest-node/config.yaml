apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    plugins:
      multiPoint:
        enabled:
          - {name: CheapestNode, weight: 20}
    pluginConfig:
      - name: CheapestNode
        args: {maxPrice: 2}
