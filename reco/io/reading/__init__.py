"""Decodes and validates chunks into Events."""
