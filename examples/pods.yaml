# All of these fit on nodes.yaml.
apiVersion: v1
kind: Pod
metadata: {name: database, labels: {app: database}}
spec:
  nodeSelector: {disk: ssd}
  containers:
    - name: postgres
      image: postgres:17
      resources:
        requests: {cpu: "2", memory: 8Gi}
---
# The two web pods need the same port on their node, so they cannot share one.
apiVersion: v1
kind: Pod
metadata: {name: web-1, labels: {app: web}}
spec:
  containers:
    - name: nginx
      image: nginx:1.27
      ports: [{containerPort: 80, hostPort: 80}]
      resources:
        requests: {cpu: 500m, memory: 512Mi}
---
apiVersion: v1
kind: Pod
metadata: {name: web-2, labels: {app: web}}
spec:
  containers:
    - name: nginx
      image: nginx:1.27
      ports: [{containerPort: 80, hostPort: 80}]
      resources:
        requests: {cpu: 500m, memory: 512Mi}
---
apiVersion: v1
kind: Pod
metadata: {name: training, labels: {app: training}}
spec:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  containers:
    - name: train
      image: pytorch/pytorch:latest
      resources:
        limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2"}
