"""Anomaly scores that are learned without truth labels."""
