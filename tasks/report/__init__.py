"""These stages make a run's report, tables and figures."""
