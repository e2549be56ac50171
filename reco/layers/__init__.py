"""Layers and tensor functions common to several model types. They use `keras.ops` only."""
