"""Run specifications, profiles, the record store, executors and cost estimates."""
