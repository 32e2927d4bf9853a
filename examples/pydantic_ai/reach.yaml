agents:
  - agent_id: librarian
    protocol: a2a
    endpoint: http://127.0.0.1:9100
