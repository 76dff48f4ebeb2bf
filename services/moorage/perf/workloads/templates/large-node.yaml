apiVersion: v1
kind: Node
metadata:
  generateName: large-
status:
  capacity: {cpu: "32", memory: 128Gi, pods: "250"}
