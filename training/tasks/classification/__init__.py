"""Classification of events, tables, images and candidate tables."""
