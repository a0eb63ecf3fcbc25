"""`stealth prepare`"""

from typing import Annotated, Literal

import typer

from stealth_model.cli import options
from stealth_model.cli.console import note, progress_bar


def prepare(
    corpus: Annotated[
        list[str] | None,
        typer.Option(help="A built-in corpus to index. Repeatable.", show_default="icd10"),
    ] = None,
    model: options.SearchModelOption = None,
    code_set: options.CodeSetOption = None,
    reference: options.ReferenceOption = None,
    rerank: Annotated[
        Literal["none", "keywords", "cross-encoder"],
        typer.Option(help="With cross-encoder, fetch the model that this reranking needs."),
    ] = "none",
    device: options.DeviceOption = "auto",
) -> None:
    """Fetch the model and build the built-in index, so that the job needs no network."""
    from stealth_model.data.builtin import builtin
    from stealth_model.encoder import Space, resolve_runtime
    from stealth_model.encoder.network.config import CLINICAL
    from stealth_model.pipeline.downloads import fetch_models
    from stealth_model.retrieval.builtin import building_dtype, builtin_index

    model = model or CLINICAL
    corpora = [builtin(name, code_set).name for name in corpus or ["icd10"]]
    note(f"Running on {resolve_runtime(device, building_dtype(device))}.")
    for name in fetch_models(model, reference, rerank):
        note(f"{name} is ready.")
    for name in corpora:
        with progress_bar(f"Indexing {name}") as progress:
            index = builtin_index(
                name, progress, space=Space.of_model(model), device=device, code_set=code_set
            )
        note(f"The index of {index.settings.source} is ready: {len(index):,} rows.")
