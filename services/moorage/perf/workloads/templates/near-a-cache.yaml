apiVersion: v1
kind: Pod
metadata:
  generateName: near-a-cache-
  labels: {app: near-a-cache}
spec:
  containers:
    - name: main
      image: near-a-cache
      resources:
        requests: {cpu: 250m, memory: 256Mi}
  affinity:
    podAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 50
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: {app: cache}}
