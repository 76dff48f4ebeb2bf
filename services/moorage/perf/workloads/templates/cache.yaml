apiVersion: v1
kind: Pod
metadata:
  generateName: cache-
  labels: {app: cache}
spec:
  containers:
    - name: main
      image: cache
      resources:
        requests: {cpu: 500m, memory: 2Gi}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector: {matchLabels: {app: cache}}
