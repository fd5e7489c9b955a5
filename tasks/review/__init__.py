"""Let a person judge extracted facts, and turn the verdicts into labels."""
