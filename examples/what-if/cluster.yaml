# A small dump: six nodes in three zones, a DaemonSet, a ReplicaSet and one bare pod.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: a1, resourceVersion: '1', labels: {kubernetes.io/hostname: a1,
          topology.kubernetes.io/zone: zone-a}}, status: {allocatable: {cpu: '4', memory: 16Gi, pods: '110'}}}
  - {apiVersion: v1, kind: Node, metadata: {name: a2, resourceVersion: '1', labels: {kubernetes.io/hostname: a2,
          topology.kubernetes.io/zone: zone-a}}, status: {allocatable: {cpu: '4', memory: 16Gi, pods: '110'}}}
  - {apiVersion: v1, kind: Node, metadata: {name: b1, resourceVersion: '1', labels: {kubernetes.io/hostname: b1,
          topology.kubernetes.io/zone: zone-b}}, status: {allocatable: {cpu: '4', memory: 16Gi, pods: '110'}}}
  - {apiVersion: v1, kind: Node, metadata: {name: b2, resourceVersion: '1', labels: {kubernetes.io/hostname: b2,
          topology.kubernetes.io/zone: zone-b}}, status: {allocatable: {cpu: '4', memory: 16Gi, pods: '110'}}}
  - {apiVersion: v1, kind: Node, metadata: {name: c1, resourceVersion: '1', labels: {kubernetes.io/hostname: c1,
          topology.kubernetes.io/zone: zone-c}}, status: {allocatable: {cpu: '4', memory: 16Gi, pods: '110'}}}
  - {apiVersion: v1, kind: Node, metadata: {name: c2, resourceVersion: '1', labels: {kubernetes.io/hostname: c2,
          topology.kubernetes.io/zone: zone-c}}, status: {allocatable: {cpu: '4', memory: 16Gi, pods: '110'}}}
  - {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: logs, resourceVersion: '1', namespace: default},
      spec: {selector: {matchLabels: {app: logs}}, template: {metadata: {labels: {app: logs}}, spec: {
            containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 500m, memory: 256Mi}}}]}}}}
  - {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: api, resourceVersion: '1', namespace: default},
      spec: {replicas: 6, selector: {matchLabels: {app: api}}, template: {metadata: {labels: {app: api}},
          spec: {containers: [{name: main, image: 'app:1', resources: {requests: {cpu: '2', memory: 4Gi}}}]}}}}
  - {apiVersion: v1, kind: Pod, metadata: {name: logs-a1, resourceVersion: '1', namespace: default, labels: {
          app: logs}, ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]},
      spec: {nodeName: a1, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 500m,
                memory: 256Mi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: api-a1, resourceVersion: '1', namespace: default, labels: {
          app: api}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, controller: true}]},
      spec: {nodeName: a1, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: '2',
                memory: 4Gi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: logs-a2, resourceVersion: '1', namespace: default, labels: {
          app: logs}, ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]},
      spec: {nodeName: a2, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 500m,
                memory: 256Mi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: api-a2, resourceVersion: '1', namespace: default, labels: {
          app: api}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, controller: true}]},
      spec: {nodeName: a2, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: '2',
                memory: 4Gi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: logs-b1, resourceVersion: '1', namespace: default, labels: {
          app: logs}, ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]},
      spec: {nodeName: b1, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 500m,
                memory: 256Mi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: api-b1, resourceVersion: '1', namespace: default, labels: {
          app: api}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, controller: true}]},
      spec: {nodeName: b1, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: '2',
                memory: 4Gi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: logs-b2, resourceVersion: '1', namespace: default, labels: {
          app: logs}, ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]},
      spec: {nodeName: b2, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 500m,
                memory: 256Mi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: api-b2, resourceVersion: '1', namespace: default, labels: {
          app: api}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, controller: true}]},
      spec: {nodeName: b2, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: '2',
                memory: 4Gi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: logs-c1, resourceVersion: '1', namespace: default, labels: {
          app: logs}, ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]},
      spec: {nodeName: c1, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 500m,
                memory: 256Mi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: api-c1, resourceVersion: '1', namespace: default, labels: {
          app: api}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, controller: true}]},
      spec: {nodeName: c1, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: '2',
                memory: 4Gi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: logs-c2, resourceVersion: '1', namespace: default, labels: {
          app: logs}, ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]},
      spec: {nodeName: c2, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 500m,
                memory: 256Mi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: api-c2, resourceVersion: '1', namespace: default, labels: {
          app: api}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, controller: true}]},
      spec: {nodeName: c2, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: '2',
                memory: 4Gi}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: debug, resourceVersion: '1', namespace: default}, spec: {
        nodeName: a1, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 100m, memory: 64Mi}}}]}}
