"""The network that turns pieces into a vector: its presets, layers, batches and checkpoints."""
