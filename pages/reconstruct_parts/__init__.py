"""What only the Reconstruct page uses."""
