"""Takes an iterable through the engine, on the calling thread and only a few batches ahead of the answers."""

import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sized
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._inputs import describe
from ._native import Engine, Error, Job

BAR_WIDTH = 30
REDRAW_SECONDS = 0.1


class InputError(Error, ValueError):
    """One input is bad: number `index` of its call, from 0. `name` is its path, its words or its type."""

    __module__ = "ferroclip"

    def __init__(self, index: int, name: str, cause: str) -> None:
        super().__init__(index, name, cause)
        self.index, self.name, self.cause = index, name, cause

    def __str__(self) -> str:
        return f"input {self.index} ({self.name}): {self.cause}"


Floats: TypeAlias = NDArray[np.float32]
OnError: TypeAlias = Callable[[InputError], object] | None
Push: TypeAlias = Callable[[Job, object], str]


def as_rows(values: bytearray, columns: int) -> Floats:
    return np.frombuffer(values, np.float32).reshape(-1, columns)


def run(
    engine: Engine, items: Iterable[object], push: Push, on_error: OnError, progress: bool
) -> Generator[Floats, None, None]:
    """Yields the rows of `items` in order, some batches at a time."""
    job, done = engine.job(), 0
    # For each input under way: its name, and its fault if that was found here.
    pending: deque[tuple[str, str | None]] = deque()
    bar = Bar(len(items) if isinstance(items, Sized) else None) if progress else None

    def take() -> Floats:
        nonlocal done
        values, failures = job.take()
        rows = as_rows(values, engine.dimension)
        taken = [pending.popleft() for _ in range(len(rows))]
        for row, cause in failures:
            name, fault = taken[row]
            error = InputError(done + row, name, fault or cause)
            if on_error is None:
                raise error
            on_error(error)
        done += len(rows)
        if bar:
            bar.advance(done)
        return rows

    try:
        for item in items:
            while not job.has_room():
                yield take()
            pending.append(submit(job, push, item))
        job.end_input()
        while pending:
            yield take()
    finally:
        # A traceback keeps this frame alive, and the job would run on in it.
        job.cancel()
        if bar:
            bar.draw(done, end="\n")


def submit(job: Job, push: Push, item: object) -> tuple[str, str | None]:
    try:
        return push(job, item), None
    except (Error, MemoryError):
        raise
    except Exception as fault:  # Pillow has no one type for a broken image.
        # An empty file fails in its place, so that its row and its error come in their turn.
        job.push_bytes(b"")
        return describe(item), str(fault) or type(fault).__name__


class Bar:
    """One line of standard error, redrawn in place, which a notebook also shows."""

    def __init__(self, total: int | None) -> None:
        self.total = total
        self.started = self.drawn = time.perf_counter()
        self.draw(0)

    def advance(self, done: int) -> None:
        if time.perf_counter() - self.drawn >= REDRAW_SECONDS:
            self.draw(done)

    def draw(self, done: int, end: str = "") -> None:
        self.drawn = time.perf_counter()
        count = f"{done:,}"
        if self.total:
            count = f"[{'#' * (BAR_WIDTH * done // self.total):{BAR_WIDTH}}] {count}/{self.total:,}"
        rate = done / (self.drawn - self.started) if done else 0
        print(f"\r{count}, {rate:,.1f} a second  ", end=end, file=sys.stderr, flush=True)
