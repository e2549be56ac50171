"""One Source and one writer for each file format."""
