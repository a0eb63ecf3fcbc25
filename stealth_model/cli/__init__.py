"""The `stealth` command line."""
