"""Feature attribution for any callable model."""
