"""`stealth vault add | search | shred | rotate`."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stealth_model.cli import messages, options, reading
from stealth_model.cli.console import emit, note
from stealth_model.cli.terms import in_flags
from stealth_model.crypto import MAX_TEXT_BYTES, load_key
from stealth_model.errors import StealthError, UsageError

if TYPE_CHECKING:
    from stealth_model.encoder import Encoder
    from stealth_model.vault.envelopes import Outcome

VaultOption = Annotated[Path, typer.Option("--vault", help="The vault's folder.")]
VaultKeyOption = Annotated[
    Path, typer.Option("--vault-key", help="The vault's own key, from `stealth keygen`.")
]
KeyStoreOption = Annotated[
    Path | None,
    typer.Option(
        "--key-store",
        help="The file of subject keys. Keep it out of the records' backups.",
        show_default="VAULT.keys.db, beside the folder",
    ),
]
IndexOption = Annotated[
    Path | None, typer.Option("--index", help="Embed in this index's space, not the default one.")
]


def add(
    envelopes: options.EnvelopesArgument,
    key: options.KeyOption,
    vault: VaultOption,
    vault_key: VaultKeyOption,
    subject: Annotated[str | None, typer.Option(help="Whose all these envelopes are.")] = None,
    subjects: Annotated[
        Path | None, typer.Option(help="Or a table that gives each row id's subject.")
    ] = None,
    subject_column: Annotated[str, typer.Option(help="That table's subjects.")] = "subject",
    id_column: Annotated[
        str | None, typer.Option(help="That table's ids.", show_default="id, or the row number")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite a subject's record of the same id.")
    ] = False,
    key_store: KeyStoreOption = None,
    index: IndexOption = None,
    model: options.ModelOption = "full",
    reference: options.ReferenceOption = None,
    lookup: options.LookupOption = "scan",
    device: options.DeviceOption = "auto",
    dtype: options.DtypeOption = "auto",
    max_bytes: options.MaxBytesOption = MAX_TEXT_BYTES,
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Embed envelopes and seal the embeddings. Makes the vault if there is none."""
    from stealth_model.vault import Vault, read_subjects

    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    owners: str | dict[str, str]
    if subject and subjects is None:
        owners = subject
    elif subjects and subject is None:
        owners = read_subjects(tables.source(subjects), column=subject_column, id_column=id_column)
    else:
        raise UsageError("Say whose the envelopes are, with either --subject or --subjects.")
    secret, own_key, stream = (
        load_key(*key),
        load_key(vault_key),
        messages.open_envelopes(envelopes),
    )
    encoder = _load_encoder(model, index, reference, device, dtype)

    from stealth_model.vault.envelopes import add_envelopes

    space = encoder.space
    opened = Vault.open_or_create(
        vault, own_key, space=space.fingerprint, dim=space.dim, key_store=key_store
    )
    _note_key_store(opened.key_store, vault)
    outcomes = add_envelopes(
        opened, stream, secret, encoder, owners, replace=replace, lookup=lookup, max_bytes=max_bytes
    )
    _print_outcomes("Sealing", envelopes, outcomes, lambda _: {"status": "sealed"})


def search(
    envelopes: options.EnvelopesArgument,
    key: options.KeyOption,
    vault: VaultOption,
    vault_key: VaultKeyOption,
    top_k: Annotated[int, typer.Option(min=1, help="Records to list for each envelope.")] = 5,
    subject: Annotated[str | None, typer.Option(help="Search only this subject's.")] = None,
    key_store: KeyStoreOption = None,
    index: IndexOption = None,
    model: options.ModelOption = "full",
    reference: options.ReferenceOption = None,
    lookup: options.LookupOption = "scan",
    device: options.DeviceOption = "auto",
    dtype: options.DtypeOption = "auto",
    max_bytes: options.MaxBytesOption = MAX_TEXT_BYTES,
) -> None:
    """List the subject, id and cosine of the records nearest to each envelope."""
    from stealth_model.vault import Vault

    opened = Vault(vault, load_key(vault_key), key_store=key_store)
    secret, stream = load_key(*key), messages.open_envelopes(envelopes)
    encoder = _load_encoder(model, index, reference, device, dtype)

    from stealth_model.vault.envelopes import search_envelopes

    def listed(outcome: "Outcome") -> dict[str, Any]:
        found = [asdict(one) | {"score": round(one.score, 4)} for one in outcome.neighbours]
        return {"status": "ok", "records": found}

    damage: set[str] = set()
    outcomes = search_envelopes(
        opened,
        stream,
        secret,
        encoder,
        top_k=top_k,
        subject=subject,
        lookup=lookup,
        max_bytes=max_bytes,
        on_damage=damage.add,
    )
    _print_outcomes("Searching", envelopes, outcomes, listed)
    if damage:
        raise StealthError(f"The search skipped part of the vault. {' '.join(sorted(damage))}")


def shred(
    subjects: Annotated[list[str], typer.Argument(metavar="SUBJECT...", help="Whom to erase.")],
    vault: VaultOption,
    vault_key: VaultKeyOption,
    key_store: KeyStoreOption = None,
) -> None:
    """Destroy subjects' keys for good, so that no copy of their sealed records can be opened."""
    from stealth_model.vault import NOT_SHREDDED, Vault

    opened = Vault(vault, load_key(vault_key), key_store=key_store)
    counts = opened.shred(*subjects)
    for subject in subjects:
        status = "shredded" if subject in counts else "not_found"
        emit(json.dumps({"subject": subject, "status": status, "records": counts.get(subject, 0)}))
    if counts:
        note(NOT_SHREDDED)
        _note_key_store(opened.key_store, vault)
    if missing := len(set(subjects) - set(counts)):
        raise StealthError(
            f"The vault lacks {missing} of these subjects. Check the spelling and the letter case, "
            "unless they were shredded before."
        )


def rotate(
    vault: VaultOption,
    vault_key: VaultKeyOption,
    new_key: Annotated[Path, typer.Option(help="The next vault key, from `stealth keygen`.")],
    key_store: KeyStoreOption = None,
) -> None:
    """Wrap the subjects' keys under a new vault key. Nothing is embedded again."""
    from stealth_model.vault import Vault

    count = Vault(vault, load_key(vault_key), key_store=key_store).rotate(load_key(new_key))
    note(
        f"Subject keys now wrapped under {new_key}: {count:,}. {vault_key} still opens earlier "
        "backups of the key store, until you destroy it."
    )


def _note_key_store(key_store: Path, vault: Path) -> None:
    from stealth_model.vault.places import beside, is_inside

    note(
        f"The key store is {key_store}. Back it up apart from {vault}: no record opens without it."
    )
    if is_inside(key_store, vault):
        note(f"warning: A backup of {vault} would undo a shred. Move that file to {beside(vault)}.")


def _load_encoder(
    model: str, index: Path | None, reference: str | None, device: str, dtype: str
) -> "Encoder":
    from stealth_model.encoder import load_encoder
    from stealth_model.retrieval.resolve import space_of

    encoder = load_encoder(model, space=space_of(index, reference), device=device, dtype=dtype)
    note(f"Model {model} on {encoder.runtime}.")
    return encoder


def _print_outcomes(
    description: str,
    envelopes: Path,
    outcomes: Iterator["Outcome"],
    describe: Callable[["Outcome"], dict[str, Any]],
) -> None:
    total = failed = 0
    first_error = None
    with messages.envelope_progress(description, envelopes) as progress:
        for total, outcome in enumerate(outcomes, start=1):
            failure = {"status": "error", "error": in_flags(outcome.error or "")}
            emit(
                json.dumps({"id": outcome.id, **(failure if outcome.error else describe(outcome))})
            )
            failed += outcome.error is not None
            first_error = first_error or outcome.error
            progress(total, None)
    messages.raise_for_failures(failed, total, first_error)


COMMANDS = (add, search, shred, rotate)
HELP = "Keep embeddings sealed, under a key per subject that can be destroyed."
