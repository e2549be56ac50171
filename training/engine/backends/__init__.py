"""The code that is specific to a Keras backend."""
