# What the bridge needs to schedule, beyond reading.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-schedule
rules:
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  # To learn whether an unanswered Binding took effect, and to preempt.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage-schedule
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage-schedule}
subjects:
  - {kind: ServiceAccount, name: moorage-bridge, namespace: moorage}
