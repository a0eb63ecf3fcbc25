"""Slow work, in a thread of its own. Any click stops a page's script, and would stop the work."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

import streamlit as st

from stealth_model.errors import StealthError

T = TypeVar("T")
Report = Callable[[str, float], None]
"""Takes what is being done, and the share of the job that is finished."""


class Job(Generic[T]):
    """`work` may not call Streamlit. It ends at its next report once nothing holds the job."""

    def __init__(self, label: str, work: Callable[[Report], T]) -> None:
        self.label, self.share = label, 0.0
        self._future: Future[T] = Future()
        arguments = weakref.ref(self), self._future, work
        threading.Thread(target=_run, args=arguments, daemon=False).start()

    @property
    def done(self) -> bool:
        return self._future.done()

    @property
    def failed(self) -> bool:
        return self.done and self._future.exception() is not None

    def result(self) -> T:
        return self._future.result()

    def show_progress(self) -> None:
        st.progress(min(self.share, 1.0), self.label)

    def watch(self) -> T:
        """The result, with a progress bar on the page until then."""
        bar = st.empty()
        while wait([self._future], 0.25).not_done:
            with bar:
                self.show_progress()
        bar.empty()
        return self.result()


def _run(held: "weakref.ref[Job[T]]", future: Future[T], work: Callable[[Report], T]) -> None:
    def report(label: str, share: float) -> None:
        if (job := held()) is None or not threading.main_thread().is_alive():
            raise StealthError("The work was stopped, as nobody is waiting for it.")
        job.label, job.share = label, share

    try:
        future.set_result(work(report))
    except Exception as error:
        future.set_exception(error)
