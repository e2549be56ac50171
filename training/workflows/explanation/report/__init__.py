"""The report sections of each method."""
