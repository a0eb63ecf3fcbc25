"""The experiments. `catalogue` lists them, with the options that each takes."""
