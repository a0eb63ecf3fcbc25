"""keygen, encrypt and import, as a user runs them."""

import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from typer.testing import CliRunner

from stealth_model.cli.main import app
from stealth_model.cli.terms import in_flags
from stealth_model.crypto import BadEnvelope, load_key, open_id, read_envelopes
from stealth_model.crypto.plaintext import decrypt
from stealth_model.errors import StealthError, UsageError


def stealth(arguments, stdin=None):
    return CliRunner().invoke(app, arguments.split(), input=stdin, catch_exceptions=False)


def opened(path="out", key="key"):
    key = load_key(key)
    return [
        (open_id(row, key), row.error if isinstance(row, BadEnvelope) else decrypt(row, key))
        for row in read_envelopes(path)
    ]


@pytest.fixture(autouse=True)
def folder_with_a_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert stealth("keygen --out key").exit_code == 0


def test_no_row_is_lost_or_moved():
    Path("in.txt").write_text("fever\n\n" + "x" * 70_000 + "\ncholera\n")
    result = stealth("encrypt in.txt --key key --out out")
    assert result.exit_code == 1
    assert "Row 3: The text is over the limit" in result.stderr
    first, empty, refused, last = opened()
    assert (first, empty, last) == (("1", "fever"), ("2", ""), ("4", "cholera"))
    assert refused[0] == "3"
    assert "--max-bytes" in refused[1]


def test_a_pipe_in_and_out_with_every_option():
    flags = "--scheme rc4 --column Remark --id-column MRN --variants 3 --pad"
    result = stealth(f"encrypt - --key key --out - {flags}", "mrn;remark\n007;NA\n")
    assert "rc4 is broken" in result.stderr
    Path("out").write_text(result.stdout)
    assert opened() == [("007", "NA")]
    (envelope,) = read_envelopes("out")
    assert (envelope.scheme, len(envelope.variants), envelope.padded) == ("rc4", 3, True)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ("encrypt in.txt --key key --out in.txt", UsageError, "would be lost"),
        ("encrypt in.txt --key key --out key", StealthError, "never overwritten"),
        ("encrypt empty.txt --key key --out out", StealthError, "no rows"),
        ("encrypt absent.txt --key key --out out", StealthError, "Cannot read absent.txt"),
        ("encrypt in.txt --key in.txt --out out", StealthError, "not a key file"),
        ("encrypt in.txt --key key --out out --scheme des", UsageError, "Choose from"),
        ("import in.txt --scheme aes-gcm --out out", StealthError, "Every row was refused"),
        ("encrypt in.txt --key key --out out --scheme fernet", UsageError, "for import only"),
        ("import in.txt --scheme aes-cbc --nonce xyz --out out", UsageError, "not hex"),
        ("keygen --out ring --combine key --from in.txt", UsageError, "only --combine"),
        ("keygen --out ring --combine key --combine in.txt", StealthError, "not a key file"),
        ("keygen --out key", StealthError, "never overwritten"),
        ("keygen --out raw --from in.txt", UsageError, "Give --scheme"),
        ("keygen --out raw --scheme aes-gcm", UsageError, "add --from"),
    ],
)
def test_a_refused_command_changes_no_file(arguments, error, message):
    for name, content in {"in.txt": "fever\n", "empty.txt": "", "out": "earlier"}.items():
        Path(name).write_text(content)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(error, match=message):
        stealth(arguments)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("encrypt two.csv --key key", "to read with --column."),
        ("encrypt two.csv --key two.csv", "(`stealth keygen --from` converts"),
        ("keygen --from long.txt --scheme aes-gcm", "use `stealth keygen --keyring`."),
        ("keygen --from two.csv --scheme aes-gcm", "check --encoding."),
        ("keygen --from ring.csv --keyring", "Give --scheme or"),
        ("import in.csv --scheme aes-gcm", "set --aad-encoding."),
        ("import in.csv --scheme rc4 --tag-bytes 4", "Check --scheme,"),
        ("import in.csv --scheme aes-gcm --tag-bytes 4", "--tag-bytes, --tag-column and --layout."),
        ("import in.csv --scheme aes-gcm --layout aad+ciphertext", "Give --aad-bytes."),
    ],
)
def test_the_library_s_errors_name_flags_here(arguments, message):
    Path("two.csv").write_text("question,note\na,b\n")
    Path("long.txt").write_text("0" * 9000)
    Path("ring.csv").write_text("key_id,key\nk,00\n")
    Path("in.csv").write_text(f"ciphertext,aad\n{'ab' * 40},ward 3\n")
    with pytest.raises(StealthError) as refusal:
        stealth(f"{arguments} --out out")
    assert message in in_flags(str(refusal.value))


@pytest.mark.parametrize("keyring", [False, True])
def test_importing_with_a_converted_key(keyring):
    secret, nonce = bytes(range(32)), bytes(12)
    sealed = AESGCM(secret).encrypt(nonce, b"fever", b"ward 3")
    Path("in.csv").write_text(f"id,kid,iv,ciphertext,aad\nA1,k,{nonce.hex()},{sealed.hex()},ward 3")
    if keyring:
        stealth(
            "keygen --out raw --from - --keyring", f"key_id,scheme,key\nk,aes-gcm,{secret.hex()}"
        )
    else:
        stealth("keygen --out raw --from - --scheme aes-gcm", secret.hex())
    command = "import in.csv --scheme aes-gcm --aad-encoding text --out out"
    with pytest.raises(UsageError) as refusal:
        stealth(command)
    shown = in_flags(str(refusal.value))
    assert "--key" in shown and "--clear-ids" in shown
    for flag, clear_id in (("--key raw", None), ("--clear-ids", "A1")):
        assert stealth(f"{command} {flag}").exit_code == 0
        assert opened(key="raw") == [("A1", "fever")]
        assert [row.id for row in read_envelopes("out")] == [clear_id]


@pytest.mark.parametrize(("flag", "size"), [("", 64), ("--pad", 64), ("--no-pad", 3)])
def test_a_file_of_envelopes_is_padded_private_and_shows_no_id(flag, size):
    stealth(f"encrypt - --key key --out out {flag}", "id,text\nAda Smith,HIV\n")
    (envelope,) = read_envelopes("out")
    assert len(envelope.variants[0].ciphertext) == size
    assert opened() == [("Ada Smith", "HIV")] and "Ada Smith" not in Path("out").read_text()
    assert sys.platform == "win32" or Path("out").stat().st_mode & 0o777 == 0o600


def test_encrypting_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "stealth_model", "encrypt", "-"]
    result = subprocess.run(
        [*command, "--key", "key", "--out", "out"], input=b"fever", capture_output=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}
    assert "stealth_model.crypto.ciphers" in loaded
    assert not loaded & {"torch", "numpy", "pandas", "pyarrow", "stealth_model.crypto.chosen"}
    assert opened() == [("1", "fever")]
