"""Selection and truth matching of events."""
