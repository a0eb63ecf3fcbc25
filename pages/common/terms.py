"""The library's arguments in words that a visitor can act on, for error messages."""

_TERMS = {
    "column": "a column headed “text”",
    "id_column": "a column headed “id”",
    "key_id_column": "a column of key ids",
    "read_raw_key": "`stealth keygen --from`",
    "read_keyring": "`stealth keygen --keyring`",
    "index": "the corpus",
    "model": "the model",
    "reference": "the reference encoder",
    "scheme": "the scheme",
    # The app has no control for these.
    **{
        name: f"the command line's {name.replace('_', ' ')} option"
        for name in ("file_format", "text_encoding", "sheet", "header_row", "separator", "quoting")
    },
    "max_bytes": "the limit on the command line",
    "device": "the command line with the device",
    "dtype": "the command line with the precision",
}


def in_app_terms(name: str, value: str | None) -> str | None:
    """Another word in backticks, such as `full`, is no argument and stays as it is."""
    if name not in _TERMS and value is None and "_" not in name:
        return None
    term = _TERMS.get(name, name.replace("_", " "))
    return term if value in (None, "True") else f"{term} {value}"
