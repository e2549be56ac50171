"""Fault detection in spectrograms and detector maps."""
