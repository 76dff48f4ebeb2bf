apiVersion: v1
kind: Pod
metadata:
  generateName: web-
  labels: {app: web}
spec:
  containers:
    - name: main
      image: web
      resources:
        requests: {cpu: 250m, memory: 256Mi}
