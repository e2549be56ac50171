"""One interface to runs and to external Keras models."""
