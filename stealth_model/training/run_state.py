"""What a run keeps in its folder besides the model: the state to resume from, and its curves."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor

from stealth_model._io import check_version, write_bytes
from stealth_model.errors import StealthError

STATE, CURVES = "state.safetensors", "curves.jsonl"
_VERSION = 2
_LENGTH = ("epochs", "steps")  # a run may be resumed to end sooner or later


@dataclass
class RunState:
    settings: dict[str, Any]
    """What must be the same for a run to count as this one."""
    step: int = 0
    best_step: int = 0
    best_cosine: float = -2.0
    stale_checks: int = 0
    seconds: float = 0.0
    waiting_seconds: float = 0.0
    curve_bytes: int = 0
    ended: bool = False
    """If so, the file holds only what was learnt, and no optimiser's state."""
    version: int = _VERSION


def save_state(out: Path, state: RunState, tensors: dict[str, Tensor]) -> None:
    """One file, replaced whole, so a kill or a full disk leaves the previous one."""
    content = {name: tensor.contiguous() for name, tensor in tensors.items()}
    write_bytes(out / STATE, save(content, {"run": json.dumps(asdict(state))}))


def load_state(out: Path, settings: dict[str, Any]) -> tuple[RunState, dict[str, Tensor]]:
    """The run in `out`, or a new one. Another run, or a model with no run, is never replaced."""
    if not (out / STATE).is_file():
        if any((out / name).exists() for name in ("config.json", "space.json")):
            raise StealthError(f"{out} already holds a model. Choose another `out`.")
        return RunState(settings), {}
    state, tensors = _read(out, with_tensors=True)
    state.settings |= {name: settings[name] for name in _LENGTH}
    if changed := [
        name for name, old in state.settings.items() if _differs(old, settings.get(name))
    ]:
        raise StealthError(
            f"{out} holds a run with other {', '.join(changed)}. "
            "Repeat its settings to resume it, or choose another `out`."
        )
    return state, tensors


def predates(out: Path, setting: str) -> bool:
    """Whether `out` holds a run that began before there was such a setting."""
    return (out / STATE).is_file() and setting not in _read(out, with_tensors=False)[0].settings


def _read(out: Path, *, with_tensors: bool) -> tuple[RunState, dict[str, Tensor]]:
    try:
        with safe_open(out / STATE, "pt") as file:
            saved = json.loads(file.metadata()["run"])
            check_version(saved.pop("version"), _VERSION, str(out / STATE))
            names = file.offset_keys() if with_tensors else []
            return RunState(**saved), {name: file.get_tensor(name) for name in names}
    except (KeyError, OSError, SafetensorError, TypeError, ValueError):
        raise StealthError(f"{out / STATE} is damaged. Choose another `out`.") from None


def _differs(saved: Any, given: Any) -> bool:
    """A loss term that a run has never heard of is one that it did not use."""
    if isinstance(saved, dict) and isinstance(given, dict) and "topology" in saved:
        given = {name: given.get(name) for name in saved}
    return bool(saved != given)


class Curves:
    """Appends each point to JSON Lines and to a TensorBoard event file.

    TensorBoard's own writer works in a thread, where a full disk would hang or go unseen.
    """

    def __init__(self, out: Path, state: RunState, now: float) -> None:
        self.out = out
        self.events = out / "tensorboard" / f"events.out.tfevents.{now:.6f}"
        with self._writing():
            self.events.parent.mkdir(parents=True, exist_ok=True)
            with (out / CURVES).open("ab") as file:
                file.truncate(min(state.curve_bytes, file.tell()))  # these steps will run again
            self._event(Event(wall_time=now, file_version="brain.Event:2"))
            restart = SessionLog(status=SessionLog.START)
            self._event(Event(wall_time=now, step=state.step + 1, session_log=restart))

    def add(self, part: str, step: int, values: dict[str, float], now: float) -> int:
        """Returns the size of the JSON Lines file."""
        points = [Summary.Value(tag=f"{part}/{k}", simple_value=v) for k, v in values.items()]
        rounded = {name: float(f"{value:.5g}") for name, value in values.items()}
        with self._writing(), (self.out / CURVES).open("ab") as file:
            self._event(Event(wall_time=now, step=step, summary=Summary(value=points)))
            file.write(json.dumps({"step": step, "split": part, **rounded}).encode() + b"\n")
            return file.tell()

    def _event(self, event: Event) -> None:
        with self.events.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StealthError(
                f"Cannot write the curves in {self.out}: {error.strerror}. "
                "Free some space, and repeat the command to resume."
            ) from None
