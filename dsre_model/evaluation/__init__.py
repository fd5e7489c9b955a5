"""Held-out evaluation turns scores into metrics, bootstrap intervals and calibrated confidences."""
