"""What only the Encrypt page uses."""
