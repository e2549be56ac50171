"""The Events container and its stable hashes."""
