"""What only the Review page uses."""
