"""The stages that make a run's report, tables and pictures."""
