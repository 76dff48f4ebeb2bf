apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: moorage
description: Keeps workloads from preempting Moorage's own pods, which preempt nobody.
value: 1000000000
preemptionPolicy: Never
