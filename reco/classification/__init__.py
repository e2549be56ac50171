"""Classifiers of events, tables and images."""
