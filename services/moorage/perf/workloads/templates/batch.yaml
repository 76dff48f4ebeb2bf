apiVersion: v1
kind: Pod
metadata:
  generateName: batch-
  labels: {app: batch}
spec:
  containers:
    - name: main
      image: batch
      resources:
        requests: {cpu: "1", memory: 1Gi}
