"""The library's arguments in words that a visitor can act on, for error messages."""

from stealth_model.errors import worded

_TERMS = {
    "column": "“Text column”",
    "id_column": "“Ids”",
    "sheet": "“Sheet”",
    "header_row": "“Header row”",
    "file_format": "“Format”",
    "text_encoding": "“Encoding”",
    "separator": "“Separator”",
    "quoting": "“Quoting”",
    "patient_column": "“Patient”",
    "encounter_column": "“Encounter”",
    "date_column": "“Date”",
    "date_order": "“Order of a date”",
    "show_texts": "“Answer with whole rows”",
    "label_column": "`stealth index --label-column`",
    "related_threshold": "“Least cosine of an answer”",
    "key_id_column": "a column of key ids",
    "read_raw_key": "`stealth keygen --from`",
    "read_keyring": "`stealth keygen --keyring`",
    "code_set": "`stealth demo --code-set`",
    "index": "the corpus",
    "model": "the model",
    "reference": "the reference encoder",
    "scheme": "the scheme",
    "max_bytes": "the limit on the command line",
    "device": "the command line with the device",
    "dtype": "the command line with the precision",
}


def in_app_terms(message: str | None) -> str:
    return worded(message or "", _term)


def _term(name: str, value: str | None) -> str | None:
    """Another word in backticks, such as `full`, is no argument and stays as it is."""
    if name not in _TERMS and value is None and "_" not in name:
        return None
    term = _TERMS.get(name, name.replace("_", " "))
    return term if value in (None, "True") else f"{term} {value}"
