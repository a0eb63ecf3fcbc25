"""What only the Benchmarks page uses."""
