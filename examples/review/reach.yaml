routes:
  - capability: risk_check
    targets: {risk-v2: 100}
    fallback: [backoffice]
workflows:
  review:
    chain:
      - id: risk_check
        intent: risk_check
        on_fail:
          - {fallback_agent: backoffice, condition: FAILED_RETRYABLE}
      - id: data_extract
        intent: data_extract
        on_fail:
          - {action: NEED_HANDOVER, condition: FAILED_FINAL}
      - id: summary
        intent: summary
