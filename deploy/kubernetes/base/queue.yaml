# The API, for the bridge and for `moorage explain`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: queue
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: queue}
  template:
    metadata:
      labels: {app.kubernetes.io/component: queue}
    spec:
      containers:
        - name: moorage
          args: [queue]
          # These are for commands that `kubectl exec` runs here.
          env:
            - {name: MOORAGE_SERVER, value: "localhost:7070"}
            - name: MOORAGE_TOKEN
              valueFrom:
                secretKeyRef: {name: reader, key: token}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: queue
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: queue}
---
apiVersion: v1
kind: Service
metadata:
  name: queue
spec:
  selector: {app.kubernetes.io/component: queue}
  ports:
    - {name: grpc, port: 7070, targetPort: grpc}
