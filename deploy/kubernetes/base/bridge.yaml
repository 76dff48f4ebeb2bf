# One copies the cluster and binds, and the other stands by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bridge
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: bridge}
  template:
    metadata:
      labels: {app.kubernetes.io/component: bridge}
    spec:
      serviceAccountName: moorage-bridge
      containers:
        - name: moorage
          args: [bridge]
          env:
            - {name: MOORAGE_SERVER, value: "queue:7070"}
            - {name: MOORAGE_CONFIG, value: /etc/profiles/profiles.yaml}
          volumeMounts:
            - {name: profiles, mountPath: /etc/profiles, readOnly: true}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 4Gi}
      volumes:
        - name: profiles
          configMap: {name: profiles}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bridge
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: bridge}
