"""What only the Alignment page uses."""
