"""The paper's experiments, and the metrics that they use. See docs/paper/evaluation.md.

from stealth_model.evaluation import Bench, Sample, measure_coverage

measure_coverage([Sample.load("notes.csv")], Bench(["full", "fast"]))
"""

from stealth_model.evaluation.figures import Figures
from stealth_model.evaluation.harness import Bench
from stealth_model.evaluation.metrics.text import TextScorer
from stealth_model.evaluation.paper.claims import judge_claims
from stealth_model.evaluation.paper.published import paper_table
from stealth_model.evaluation.paper.replication import replicate
from stealth_model.evaluation.running import run_study
from stealth_model.evaluation.samples import Pairs, Sample
from stealth_model.evaluation.studies.ablations import (
    measure_architecture,
    measure_keys,
    measure_losses,
)
from stealth_model.evaluation.studies.accuracy import measure_accuracy
from stealth_model.evaluation.studies.alignment import measure_alignment
from stealth_model.evaluation.studies.benchmark import measure_benchmark
from stealth_model.evaluation.studies.clustering import measure_clustering
from stealth_model.evaluation.studies.coverage import measure_coverage, measure_thresholds
from stealth_model.evaluation.studies.downstream import measure_downstream
from stealth_model.evaluation.studies.speed import measure_speed

__all__ = [
    "Bench",
    "Figures",
    "Pairs",
    "Sample",
    "TextScorer",
    "judge_claims",
    "measure_accuracy",
    "measure_alignment",
    "measure_architecture",
    "measure_benchmark",
    "measure_clustering",
    "measure_coverage",
    "measure_downstream",
    "measure_keys",
    "measure_losses",
    "measure_speed",
    "measure_thresholds",
    "paper_table",
    "replicate",
    "run_study",
]
