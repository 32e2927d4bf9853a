workflows:
  research:
    steps:
      - id: plan
        capability: research.plan
      - id: search
        capability: research.search
        depends_on: [plan]
        for_each: steps.plan
        inputs: {question: item}
      - id: report
        workflow: revise
        depends_on: [search]
        inputs:
          findings: steps.search
          draft: 'previous == null ? "" : previous.draft'
          missing: "previous == null ? [] : previous.missing"
        repeat: {until: result.score >= 8, max: 5}
  revise:
    steps:
      - id: write
        capability: report.write
      - id: critique
        capability: report.critique
        depends_on: [write]
        inputs: {findings: params.findings, draft: steps.write}
schedules:
  weekly:
    cron: "0 6 * * MON"
    timezone: Europe/Oslo
    workflow: research
    params: {topic: batteries}
    deadline_ms: 3600000
