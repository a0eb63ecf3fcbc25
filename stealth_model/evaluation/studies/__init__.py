"""The experiments. `catalogue` lists them."""
