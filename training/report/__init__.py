"""HTML pages, plots and number formats."""
