# Moorage's own workloads: a quick look at each costly part of a cycle, on nodes that differ.
# The thresholds are low enough for a busy laptop, and catch only a collapse.

- name: Plain
  defaultPodTemplatePath: templates/web.yaml
  workloadTemplate:
    - &small-nodes
      opcode: createNodes
      countParam: $smallNodes
      labelNodePrepareStrategy: &zones
        labelKey: topology.kubernetes.io/zone
        labelValues: [east, west, north]
    - &large-nodes
      opcode: createNodes
      countParam: $largeNodes
      nodeTemplatePath: templates/large-node.yaml
      labelNodePrepareStrategy: *zones
    - &measure
      opcode: createPods
      countParam: $pods
      collectMetrics: true
  workloads: &sizes
    - name: 20Nodes
      labels: [short]
      params: {smallNodes: 15, largeNodes: 5, pods: 20}
    - name: 1000Nodes
      labels: [performance]
      threshold: 100
      params: {smallNodes: 800, largeNodes: 200, pods: 3000}

- name: Spread
  defaultPodTemplatePath: templates/spread.yaml
  workloadTemplate: [*small-nodes, *large-nodes, *measure]
  workloads: *sizes

- name: NearACache
  defaultPodTemplatePath: templates/near-a-cache.yaml
  workloadTemplate:
    - *small-nodes
    - *large-nodes
    - opcode: createPods
      countParam: $largeNodes
      namespace: shop
      podTemplatePath: templates/cache.yaml
    - <<: *measure
      namespace: shop
  workloads: *sizes

# Batch pods fill every node, so that each measured pod has to evict.
- name: Preemption
  workloadTemplate:
    - opcode: createNodes
      countParam: $nodes
    - opcode: createPods
      countParam: $batchPods
      podTemplatePath: templates/batch.yaml
    - <<: *measure
      podTemplatePath: templates/urgent.yaml
  workloads:
    - name: 20Nodes
      labels: [short]
      params: {nodes: 20, batchPods: 80, pods: 10}
    - name: 200Nodes
      labels: [performance]
      threshold: 5
      params: {nodes: 200, batchPods: 800, pods: 200}

# Nodes come and go, and so do pods that fit nowhere.
- name: Churn
  defaultPodTemplatePath: templates/web.yaml
  workloadTemplate:
    - *small-nodes
    - *large-nodes
    - opcode: churn
      mode: recreate
      number: 3
      intervalMilliseconds: 50
      templatePaths: [templates/large-node.yaml, templates/oversized.yaml]
    - *measure
  workloads: *sizes
