# 32 GPUs, of which 16 are borrowed.
apiVersion: batch/v1
kind: Job
metadata:
  name: detect
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: trainer:1
          resources:
            limits: {nvidia.com/gpu: 8}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: segment
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: trainer:1
          resources:
            limits: {nvidia.com/gpu: 8}
