"""Opens inputs, and splits, folds, spills and streams their events."""
