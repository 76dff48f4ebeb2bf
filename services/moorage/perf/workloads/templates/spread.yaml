apiVersion: v1
kind: Pod
metadata:
  generateName: spread-
  labels: {app: spread}
spec:
  containers:
    - name: main
      image: spread
      resources:
        requests: {cpu: 250m, memory: 256Mi}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: topology.kubernetes.io/zone
      whenUnsatisfiable: DoNotSchedule
      labelSelector: {matchLabels: {app: spread}}
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector: {matchLabels: {app: spread}}
