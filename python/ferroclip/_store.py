"""What `ferroclip embed --out` and `ferroclip index` write, as arrays."""

import contextlib
import json
import operator
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._jobs import Floats
from ._model import Model
from ._native import Error, Snapshot

# Rows are read this many at a time, which bounds the memory on their way and gives Ctrl-C its turn.
CHUNK_ROWS = 16_384

Rows: TypeAlias = slice | Iterable[int]
ALL = slice(None)


class Metadata(NamedTuple):
    """What a store knows of an image besides its embeddings."""

    image_path: str
    """Its name, starting as it was given to the program."""
    caption: str | None
    file: str
    """The absolute path of the image, or of the archive that holds it."""
    member: str | None
    """Its name inside that archive."""
    json: Any
    """Its JSON record, parsed, or None."""


class Hit(NamedTuple):
    """A row that a search found."""

    row: int
    cosine: float
    metadata: Metadata


class Store:
    """The rows that the store in `folder` holds now, numbered from 0. Later writes do not change them.

    `model` is for searching by text. It must be the one that made the store, and by default is loaded
    when it is first needed.
    """

    def __init__(self, folder: str | os.PathLike[str], model: Model | None = None) -> None:
        self._snapshot = Snapshot(folder)
        for warning in self._snapshot.warnings():
            warnings.warn(warning, stacklevel=2)
        self._model = None if model is None else self._checked(model)
        self._loading = threading.Lock()

    def __len__(self) -> int:
        return len(self._snapshot)

    @property
    def dimension(self) -> int:
        """The number of values in an embedding."""
        return self._snapshot.dimension

    @property
    def model(self) -> Model:
        """The model that made the store."""
        # This refuses a forked child, in which the lock might be held for ever.
        len(self._snapshot)
        with self._loading:
            if self._model is None:
                self._model = self._checked(self._load_model())
            return self._model

    def image_embeddings(self, rows: Rows = ALL) -> Floats:
        """A float32 copy of `rows`: a slice or row numbers."""
        return self._embeddings(rows, texts=False)

    def text_embeddings(self, rows: Rows = ALL) -> Floats:
        """Those of the captions. A row with no caption is all zeros."""
        return self._embeddings(rows, texts=True)

    def metadata(self, rows: Rows = ALL) -> list[Metadata]:
        """The names, captions and JSON records of `rows`."""
        return [
            Metadata(image_path, caption, file, member, record and json.loads(record))
            for _, chunk in chunks(self._numbers(rows))
            for image_path, caption, file, member, record in self._snapshot.metadata(chunk)
        ]

    def search(self, query: str | ArrayLike, top: int = 10) -> list[Hit]:
        """Exactly the `top` images nearest to a text or to an embedding, best first."""
        if top < 1:
            raise ValueError(f"top must be at least 1, not {top}")
        vector = np.asarray(self.model.embed_texts([query]) if isinstance(query, str) else query, np.float64)
        if vector.shape not in [(self.dimension,), (1, self.dimension)]:
            raise ValueError(
                f"a query must be a text or {self.dimension} values, not of shape {vector.shape}"
            )
        length = np.linalg.norm(vector)
        if not 0 < length < np.inf:
            raise ValueError("a query's values must be finite, and not all zero")
        found = self._snapshot.nearest(
            (vector / length).astype(np.float32).tobytes(), min(top, len(self) + 1)
        )
        metadata = self.metadata(row for row, _ in found)
        return [Hit(row, cosine, each) for (row, cosine), each in zip(found, metadata, strict=True)]

    def _load_model(self) -> Model:
        name, revision = self._snapshot.model_name, self._snapshot.model_revision
        patches, precision = self._snapshot.model_patches, self._snapshot.model_precision
        if revision:
            # If that commit is out of reach, the latest may well be the same model.
            with contextlib.suppress(Error):
                return Model(name, revision=revision, patches=patches, precision=precision)
        return Model(name, patches=patches, precision=precision)

    def _checked(self, model: Model) -> Model:
        self._snapshot.check_model(model._engine)
        return model

    def _numbers(self, rows: Rows) -> Sequence[int]:
        every = range(len(self))
        if isinstance(rows, slice):
            return every[rows]
        rows = list(rows)
        if any(isinstance(row, bool | np.bool_) for row in rows):
            raise TypeError("rows are numbers, not a mask: pass np.flatnonzero(mask)")
        try:
            return [every[operator.index(row)] for row in rows]
        except IndexError:
            raise IndexError(f"a row is out of range: the store has {len(every)}") from None

    def _embeddings(self, rows: Rows, texts: bool) -> Floats:
        numbers = self._numbers(rows)
        out = np.empty((len(numbers), self.dimension), np.float32)
        for place, chunk in chunks(numbers):
            stored = np.frombuffer(self._snapshot.embeddings(chunk, texts), np.float16)
            out[place] = stored.reshape(-1, self.dimension)
        return out

    def __repr__(self) -> str:
        return f"<ferroclip.Store of {len(self):,} rows by {self._snapshot.model_name}>"


def chunks(numbers: Sequence[int]) -> Iterator[tuple[slice, Sequence[int]]]:
    for start in range(0, len(numbers), CHUNK_ROWS):
        place = slice(start, start + CHUNK_ROWS)
        yield place, numbers[place]
