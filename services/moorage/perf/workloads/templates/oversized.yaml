apiVersion: v1
kind: Pod
metadata:
  generateName: oversized-
  labels: {app: oversized}
spec:
  containers:
    - name: main
      image: oversized
      resources:
        requests: {cpu: "64", memory: 1Gi}
