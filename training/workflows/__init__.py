"""Commands that are not the fit or the application of one task."""
