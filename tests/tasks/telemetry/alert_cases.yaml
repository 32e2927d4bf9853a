# For `promtool test rules`. Each case has series that must alert, and series that must not.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - name: one gateway is enough
    interval: 1m
    input_series:
      - {series: 'reach_open_handovers{instance="a"}', values: 0x2 stale}
      - {series: 'reach_open_handovers{instance="b"}', values: 0x9 stale}
    promql_expr_test:
      - {eval_time: 9m, expr: ALERTS, exp_samples: []}
      - eval_time: 13m
        expr: &firing count by (alertname, agent) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="ReachUnreachable"}', value: 1}]

  - name: no worker, unless it is a restart or the agent is not in use
    interval: 1m
    input_series:
      - &up {series: reach_open_handovers, values: 0x30}
      - {series: 'reach_workers{agent="天气"}', values: 0x30}
      - {series: 'reach_workers{agent="restarted"}', values: 1x3 0 0 1x9}
      - {series: 'reach_workers{agent="paused"}', values: 0x30}
      - {series: 'reach_workers{agent="gone"}', values: 0x30}
      - {series: 'reach_agent_paused{agent="paused"}', values: 1x30}
      - {series: 'reach_agent_offline{agent="paused"}', values: 0x30}
      - {series: 'reach_agent_paused{agent="gone"}', values: 0x30}
      - {series: 'reach_agent_offline{agent="gone"}', values: 1x30}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReachAgentHasNoWorker", agent="天气"}', value: 1}
          - {labels: '{alertname="ReachAgentOffline", agent="gone"}', value: 1}

  - name: a breaker that stays open, seen by two gateways, alerts once
    interval: 1m
    input_series:
      - *up
      - {series: 'reach_breaker_state{agent="broken", state="closed", instance="a"}', values: 1 0x9}
      - {series: 'reach_breaker_state{agent="broken", state="closed", instance="b"}', values: 1 0x9}
      - {series: 'reach_breaker_state{agent="blip", state="closed"}', values: 1x3 0 1x9}
      - {series: 'reach_breaker_state{agent="blip", state="open"}', values: 0x3 1 0x9}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: [{labels: '{alertname="ReachBreakerOpen", agent="broken"}', value: 1}]

  - name: failures count and refusals do not
    interval: 1m
    input_series:
      - *up
      - {series: 'reach_attempts_total{agent="bad", capability="x", outcome="success", instance="a"}', values: 0+6x30}
      - {series: 'reach_attempts_total{agent="bad", capability="x", outcome="success", instance="b"}', values: 0+6x30}
      - {series: 'reach_attempts_total{agent="bad", capability="x", outcome="retryable", instance="a"}', values: 0+2x30}
      - {series: 'reach_attempts_total{agent="bad", capability="y", outcome="final", instance="a"}', values: 0+2x30}
      - {series: 'reach_attempts_total{agent="strict", capability="x", outcome="refused"}', values: 0+9x30}
      - {series: 'reach_attempts_total{agent="strict", capability="x", outcome="final"}', values: 0+1x30}
      - {series: 'reach_attempts_total{agent="idle", capability="x", outcome="final"}', values: 7x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: ReachAttemptsFailing, exp_alerts: []}
      - eval_time: 20m
        alertname: ReachAttemptsFailing
        exp_alerts:
          - exp_labels: {agent: bad, severity: page}
            exp_annotations:
              summary: 40% of the attempts at bad fail.
              description: The console's task page, or `reach trace`, gives each attempt's cause.

  - name: long waits
    interval: 1m
    input_series:
      - *up
      - {series: 'reach_oldest_wait_seconds{agent="slow"}', values: 0+60x30}
      - {series: 'reach_oldest_wait_seconds{agent="busy"}', values: 200x30}
      - {series: 'reach_oldest_wait_seconds{agent="paused"}', values: 0+60x30}
      - {series: 'reach_agent_paused{agent="paused"}', values: 1x30}
      - {series: reach_oldest_handover_seconds, values: 85800+60x30}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReachStepsWaiting", agent="slow"}', value: 1}
          - {labels: '{alertname="ReachHandoverWaiting"}', value: 1}

  - name: budgets reach 80%
    interval: 1m
    input_series:
      - *up
      - {series: 'reach_tenant_budget_used_ratio{tenant="acme"}', values: 0.79x9 0.8x20}
      - {series: 'reach_tenant_budget_used_ratio{tenant="thrifty"}', values: 0.1x30}
      - {series: reach_other_tenants_budget_used_ratio, values: 0x9 1x20}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 11m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ReachBudgetNearlySpent"}', value: 1}
          - {labels: '{alertname="ReachDefaultBudgetNearlySpent"}', value: 1}

  - name: Redis fills, once it has a limit
    interval: 1m
    input_series:
      - *up
      - {series: reach_redis_memory_bytes, values: 700x30}
      - {series: reach_redis_max_memory_bytes, values: 0x9 2000x9 1000x10}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - {eval_time: 19m, expr: *firing, exp_samples: []}
      - eval_time: 27m
        expr: *firing
        exp_samples: [{labels: '{alertname="ReachRedisFilling"}', value: 1}]
