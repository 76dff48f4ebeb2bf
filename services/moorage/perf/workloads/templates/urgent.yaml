apiVersion: v1
kind: Pod
metadata:
  generateName: urgent-
  labels: {app: urgent}
spec:
  containers:
    - name: main
      image: urgent
      resources:
        requests: {cpu: "2", memory: 1Gi}
  priority: 1000
