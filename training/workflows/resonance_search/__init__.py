"""The resonance search."""
