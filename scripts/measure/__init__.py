"""Each records figures. Run one from the checkout, as `python -m scripts.measure.NAME`."""
