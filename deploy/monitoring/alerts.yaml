# Every gateway reports the same numbers, so each rule takes `max` over gateways before it adds anything up.
# Scrape the gateway's /metrics with a token from `reach token create prometheus --role monitor`.
groups:
  - name: reach
    rules:
      - alert: ReachUnreachable
        expr: absent(reach_open_handovers)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No gateway answers, or Redis does not.
          description: Run `reach doctor`, and check the scrape's token.

      - alert: ReachAgentHasNoWorker
        expr: >-
          max by (agent) (reach_workers) == 0
          unless max by (agent) (reach_agent_paused + reach_agent_offline) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.agent }} has no worker."
          description: Its steps wait or go to other agents. See its pool's log.

      - alert: ReachAgentOffline
        expr: max by (agent) (reach_agent_offline) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.agent }} sends no heartbeats."
          description: Start it, or `reach unregister` it.

      - alert: ReachBreakerOpen
        # Not state="open": a broken agent goes back and forth between open and half-open.
        expr: max by (agent) (reach_breaker_state{state="closed"}) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The breaker of {{ $labels.agent }} is not closing."
          description: Run `reach doctor`.

      - alert: ReachAttemptsFailing
        expr: >-
          sum by (agent) (max by (agent, capability, outcome) (rate(reach_attempts_total{outcome=~"retryable|final|lost"}[5m])))
          / sum by (agent) (max by (agent, capability, outcome) (rate(reach_attempts_total[5m])))
          > 0.2
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts at {{ $labels.agent }} fail."
          description: The console's task page, or `reach trace`, gives each attempt's cause.

      - alert: ReachStepsWaiting
        expr: >-
          max by (agent) (reach_oldest_wait_seconds) > 300
          unless max by (agent) (reach_agent_paused) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "A step has waited {{ $value | humanizeDuration }} for {{ $labels.agent }}."
          description: If its steps are queued, add workers. If they are held, look at its limits and its breaker.

      - alert: ReachHandoverWaiting
        expr: max(reach_oldest_handover_seconds) > 86400
        labels: {severity: ticket}
        annotations:
          summary: A step has waited more than a day for a person.
          description: See the console's inbox, or `reach handover list`.

      - alert: ReachBudgetNearlySpent
        expr: max by (tenant) (reach_tenant_budget_used_ratio) >= 0.8
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.tenant }} has spent {{ $value | humanizePercentage }} of its budget."
          description: At 100% its tasks are refused. See the console's Tenants page, or `reach usage`.

      - alert: ReachDefaultBudgetNearlySpent
        expr: max(reach_other_tenants_budget_used_ratio) >= 0.8
        labels: {severity: ticket}
        annotations:
          summary: "A tenant has spent {{ $value | humanizePercentage }} of the default budget."
          description: The console's Tenants page, or `reach doctor`, says which.

      - alert: ReachRedisFilling
        expr: max(reach_redis_memory_bytes / (reach_redis_max_memory_bytes > 0)) > 0.65
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Redis is at {{ $value | humanizePercentage }} of its maxmemory."
          description: New tasks are refused above REACH_MEMORY_SHARE. Raise maxmemory, or keep tasks for less long.
