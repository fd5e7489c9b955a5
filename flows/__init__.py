"""Orchestration. `dsre.flows.launch` is the entry from Python."""

import dsre.storage  # noqa: F401  (switches telemetry off before Prefect is imported)
