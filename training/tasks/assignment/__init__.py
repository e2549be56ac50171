"""Jet assignment."""
