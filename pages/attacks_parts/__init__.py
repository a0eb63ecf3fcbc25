"""What only the Attacks page uses."""
