"""Options that several commands share. Each command gives the default, as in `= "auto"`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

_MODELS = "full, clinical, fast, byte, paper, a model folder or a hub id."

EnvelopesArgument = Annotated[
    Path, typer.Argument(metavar="ENVELOPES", help="A file of envelopes, or - for standard input.")
]
ColumnOption = Annotated[
    str | None, typer.Option("--column", help="The column that holds the text.")
]
LabelColumnOption = Annotated[
    str | None,
    typer.Option("--label-column", help="The column of labels.", show_default="label or code"),
]
KeyOption = Annotated[
    list[Path], typer.Option("--key", help="A key file or keyring. Repeat it for more senders.")
]
ModelOption = Annotated[str, typer.Option("--model", help=_MODELS)]
SearchModelOption = Annotated[
    str | None,
    typer.Option("--model", help=_MODELS, show_default="clinical for a built-in corpus, else full"),
]
TermsOption = Annotated[
    Path | None,
    typer.Option("--terms", help="Your own terms for a built-in corpus: a file of text and code."),
]
CodeSetOption = Annotated[
    Path | None,
    typer.Option(
        "--code-set",
        help="Another release of ICD-10-CM: CDC's zip file with the tabular list, or its XML file.",
        show_default="the installed one",
    ),
]
MinConfidenceOption = Annotated[
    float | None,
    typer.Option("--min-confidence", help="Hold less sure answers for review.", show_default="0.5"),
]
RelatedThresholdOption = Annotated[
    float | None,
    typer.Option(
        "--related-threshold", help="The least cosine of an answer.", show_default="the index's"
    ),
]
FindingsOption = Annotated[
    bool,
    typer.Option(
        "--findings", help="Also list all that each note mentions, and what it says of it."
    ),
]
ReferenceOption = Annotated[
    str | None,
    typer.Option(
        "--reference",
        help="A BERT-family or XLM-R sentence encoder, by hub id or folder.",
        show_default="sentence-transformers/all-MiniLM-L6-v2",
    ),
]
LookupOption = Annotated[
    Literal["scan", "table"],
    typer.Option(
        "--lookup",
        help="With scan, no address in the encoder depends on the text; table is faster.",
    ),
]
DeviceOption = Annotated[str, typer.Option("--device", help="auto, cpu, cuda or cuda:N.")]
DtypeOption = Annotated[
    str, typer.Option("--dtype", help="auto, float32, bfloat16, float16, or int8 on a CPU.")
]
SearchDtypeOption = Annotated[
    str,
    typer.Option(
        "--dtype",
        help="int8, bfloat16, float16 or float32. auto is the fastest that keeps the answers.",
    ),
]
MaxBytesOption = Annotated[
    int, typer.Option("--max-bytes", min=1, help="Refuse a message with more UTF-8 bytes.")
]
