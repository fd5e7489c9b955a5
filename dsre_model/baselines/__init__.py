"""The feature-based baselines, Mintz, MultiR and MIML, are linear in sparse features and need no torch."""
