"""The paper's experiments, and the metrics that they use. See docs/evaluation.md.

from stealth_model.evaluation import Bench, Sample, measure_coverage

measure_coverage([Sample.load("notes.csv")], Bench(["full", "fast"]))
"""

from stealth_model.evaluation.ablations import measure_architecture, measure_keys, measure_losses
from stealth_model.evaluation.alignment import measure_alignment
from stealth_model.evaluation.bench import Bench
from stealth_model.evaluation.benchmark import measure_benchmark
from stealth_model.evaluation.claims import judge_claims
from stealth_model.evaluation.clustering import measure_clustering
from stealth_model.evaluation.coverage import measure_coverage, measure_thresholds
from stealth_model.evaluation.downstream import measure_downstream
from stealth_model.evaluation.figures import Figures
from stealth_model.evaluation.paper import paper_table
from stealth_model.evaluation.replication import replicate
from stealth_model.evaluation.samples import Pairs, Sample
from stealth_model.evaluation.speed import measure_speed
from stealth_model.evaluation.studies import run_study
from stealth_model.evaluation.text_metrics import TextScorer

__all__ = [
    "Bench",
    "Figures",
    "Pairs",
    "Sample",
    "TextScorer",
    "judge_claims",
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
