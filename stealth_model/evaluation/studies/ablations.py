"""The studies that train: the number of keys, the loss and the architecture."""

from collections.abc import Callable
from functools import partial

from stealth_model.encoder import Encoder
from stealth_model.evaluation.studies.rival_networks import use_gpt2, use_mixture_of_experts
from stealth_model.evaluation.studies.trials import Trial, training_study

_SIE_TERMS = """invariance topology triplet alignment anchor
sentence_nce phrase_nce token_nce token_anchor"""


def key_trials() -> list[Trial]:
    """Tables 18 and 29: `byte` trained and tested with K = 1 to 10, and `paper` with four Ks."""
    return [
        Trial(f"{preset}-k{count}", settings, settings)
        for preset, counts in (("byte", range(1, 11)), ("paper", (1, 3, 5, 10)))
        for count in counts
        for settings in [{"preset": preset, "variants": count}]
    ]


def loss_trials() -> list[Trial]:
    """Table 17, on the `byte` network: SIE, Eq. 13 alone, SIE less each term, and the rivals."""
    from stealth_model.training.rivals import RIVALS, RivalLoss

    def trial(
        name: str, kind: str, loss: Callable[[], RivalLoss] | None = None, **own: object
    ) -> Trial:
        return Trial(name, {"loss": name, "kind": kind}, own, loss)

    trials = [trial("sie", "sie"), trial("eq13", "ablation", eq13=True)]
    trials += [
        Trial(name, {"loss": name, "kind": "ablation"}, {"loss": {term: 0}})
        for term in _SIE_TERMS.split()
        for name in [f"sie-no-{term.replace('_', '-')}"]
    ]
    # With `eq13`, the trainer leaves out the per-piece targets, which no rival reads.
    trials += [trial(name, "rival", partial(RivalLoss, name), eq13=True) for name in RIVALS]
    return trials


def architecture_trials() -> list[Trial]:
    """A.15 and A.16: four networks, each with the keystream cancelled and on bare ciphertext."""
    return [
        trial
        for preset in ("byte", "paper")
        for trial in (
            _network(preset, preset, "stealth", key_encoder=True),
            _network(f"{preset}-no-key-encoder", preset, "stealth"),
            _network(f"{preset}-gpt2", preset, "gpt2", use_gpt2),
            _network(f"{preset}-moe", preset, "moe", use_mixture_of_experts),
        )
    ]


def _network(
    name: str,
    preset: str,
    network: str,
    adapt: Callable[[Encoder], None] | None = None,
    key_encoder: bool = False,
) -> Trial:
    columns = {"network": network, "keystream": preset == "byte", "key_encoder": key_encoder}
    model: dict[str, object] = {} if key_encoder else {"key_bits": 0}
    if adapt:
        model["pooling"] = "mean"  # under causal attention, the first row sees nothing
    return Trial(name, columns, {"preset": preset, "model": model}, adapt=adapt)


measure_keys = training_study(key_trials)
measure_losses = training_study(loss_trials)
measure_architecture = training_study(architecture_trials)
