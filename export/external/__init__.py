"""Loads and inspects a model that was trained elsewhere."""
