# Fits on none of nodes.yaml: the only node with 16 CPUs has a taint that this pod does not tolerate.
apiVersion: v1
kind: Pod
metadata: {name: too-big}
spec:
  containers:
    - name: report
      image: python:3.12
      resources:
        requests: {cpu: "16", memory: 4Gi}
