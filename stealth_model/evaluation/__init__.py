"""The paper's experiments, and the metrics that they use. See docs/evaluation.md."""
