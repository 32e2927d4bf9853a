"""What is in Redis, and the way to it: keys, scripts, the ledger of tasks and the stored fleet."""
