# 8 GPUs, within the team's own quota.
apiVersion: batch/v1
kind: Job
metadata:
  name: transcribe
  namespace: speech
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  parallelism: 1
  completions: 1
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: trainer:1
          resources:
            limits: {nvidia.com/gpu: 8}
