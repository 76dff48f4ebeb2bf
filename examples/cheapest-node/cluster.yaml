# Without the plugin, the large node gets all of the pods. With it, the cheap one fills first.
apiVersion: v1
kind: Node
metadata: {name: cheap, labels: {example.com/price: "0.20"}}
status:
  allocatable: {cpu: "2", memory: 8Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata: {name: large, labels: {example.com/price: "1.50"}}
status:
  allocatable: {cpu: "64", memory: 256Gi, pods: "110"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: render}
spec:
  parallelism: 3
  template:
    spec:
      containers:
        - {name: render, image: example.com/render:1, resources: {requests: {cpu: "1"}}}
