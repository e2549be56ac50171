"""Maps a Source's columns to inputs and targets."""
