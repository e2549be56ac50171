"""Compiled steps and gradients in TensorFlow."""
