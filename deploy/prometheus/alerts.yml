groups:
  - name: moorage
    rules:
      - alert: MoorageHasNoLeader
        expr: (sum(moorage_leader) or vector(0)) < 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads, so no pod is scheduled.

      - alert: MoorageIsStalled
        expr: >-
          sum(scheduler_pending_pods{queue="active"}) > 0
          and sum(rate(moorage_cycles_total[2m])) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Pods are ready but no cycle runs. Check the workers and the queue service.

      - alert: MoorageAttemptsFail
        expr: sum by (profile) (rate(scheduler_schedule_attempts_total{result="error"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A plugin of profile {{ $labels.profile }} fails. The pods' messages name it.

      - alert: MoorageCyclesAreSlow
        expr: >-
          histogram_quantile(0.99, sum by (le) (rate(moorage_cycle_duration_seconds_bucket[5m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of cycles take more than 2 s. Search Jaeger for reason=slow.

      - alert: MoorageMissedAWakeUp
        expr: sum(increase(scheduler_pod_scheduled_after_flush_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A pod that could fit stayed parked until the flush. Check outside plugins' wakes_on.

      - alert: MoorageDropsTraces
        expr: sum by (cause) (rate(moorage_dropped_cycles_total[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Traces are dropped ({{ $labels.cause }}). Scheduling is not affected.
