"""The base package, which `reco`, `export` and `training` all import."""

__version__ = "0.4.0"
