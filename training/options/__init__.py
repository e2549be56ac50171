"""Option groups, and the parser and `--config` built from them."""
