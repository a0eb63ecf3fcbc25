"""The attacks: what each adversary has, what it does, and what to do about it."""

from dataclasses import dataclass
from pathlib import Path

from stealth_model.errors import UsageError

PRINTED_CANDIDATES = 5
"""How many `reconstruct` prints by default, and so how many the attack `output` sees."""
PAGE_MAP = Path("/proc/self/pagemap")


@dataclass(frozen=True)
class Attack:
    """Its module, named like it, has `run(sample, settings)`, whose first finding is the chief."""

    name: str
    title: str
    adversary: str
    method: str
    remedy: str
    defence: str | None = None
    """What the findings that measure the remedy have as their `defence`."""


_SEAL = "Keep embeddings in `stealth vault`, and guard `stealth embed` files like the text itself."

ATTACKS: dict[str, Attack] = {
    attack.name: attack
    for attack in (
        Attack(
            "ciphertext-only",
            "Ciphertext only",
            "Has ciphertext and the model's weights, but no key.",
            "A transformer decoder learns from known texts to write a text from its ciphertext's "
            "length, its byte counts and the model's output under a guessed key.",
            "Keep `--scheme aes-gcm` and the padding, which hides the length too.",
        ),
        Attack(
            "key-mismatch",
            "Key mismatch",
            "Has a key that is a few bits off.",
            "Counts refusals, then bypasses every check and looks the embedding up in the corpus.",
            "Keep `--scheme aes-gcm`. A nearly right key can do under `xor`, under 3DES, "
            "and under `aes-siv` once its tag is ignored.",
        ),
        Attack(
            "chosen-plaintext",
            "Chosen plaintext",
            "Can have any text encrypted under the victim's key.",
            "Looks for equal blocks, a reused keystream and telling byte frequencies.",
            "Use `stealth encrypt`, which never reuses a key, with `--scheme aes-gcm`. "
            "Check imported ciphertext with `stealth audit`.",
            "per-message keys",
        ),
        Attack(
            "length",
            "Length",
            "Sees byte lengths, perhaps piece counts too, and has a corpus that holds the text.",
            "Guesses among the corpus's texts of the same size.",
            "Keep the padding. Cases without it are those of `--no-pad` and of imports.",
            "padding",
        ),
        Attack(
            "membership",
            "Membership",
            "Has the model, and asks whether it was trained on a text.",
            "Takes a high cosine between the model's and the reference's embeddings as a yes.",
            "Use `--model full`, or train only on public text.",
        ),
        Attack(
            "linkage",
            "Linkage",
            "Has leaked embeddings and part of a corpus.",
            "Takes the nearest entry of that part.",
            _SEAL,
            "vault",
        ),
        Attack(
            "inversion",
            "Inversion",
            "Has leaked embeddings, the model and other texts of the same kind.",
            "A word probe takes the embedding apart into words, and a decoder writes a text.",
            _SEAL,
            "vault",
        ),
        Attack(
            "output",
            "Output",
            "Sees only what `stealth reconstruct` prints, for texts that are not in the corpus.",
            "Estimates the embedding from the candidates and scores, and probes it for words.",
            "Reconstruct with `--codes-only COLUMN`, or a lower `--top-k`, and guard the results.",
            "codes only",
        ),
        Attack(
            "pages",
            "Page watching",
            "Hosts the process, and sees which pages of the index it touches, but not into them.",
            "Records the pages that each possible answer touches, and looks for the same pattern.",
            "Keep `--lookup scan`, with an exact index and no reranking.",
            "hidden search",
        ),
    )
}


def get_attack(name: str) -> Attack:
    if name not in ATTACKS:
        raise UsageError(f"There is no attack {name[:40]!r}. Choose from {', '.join(ATTACKS)}.")
    if name not in possible_attacks():
        raise UsageError(f"The attack {name} needs Linux's page map. Run it on Linux.")
    return ATTACKS[name]


def possible_attacks() -> list[str]:
    return [name for name in ATTACKS if name != "pages" or PAGE_MAP.exists()]
