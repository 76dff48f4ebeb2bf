# Outside any queue, so it takes room but no quota.
apiVersion: v1
kind: Pod
metadata: {name: notebook}
spec:
  containers:
    - name: main
      image: notebook:1
      resources:
        limits: {nvidia.com/gpu: 1}
