"""One directory for each kind of model."""
