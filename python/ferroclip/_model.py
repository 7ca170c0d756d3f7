"""A model, and what it computes."""

import os
from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from . import _jobs
from ._inputs import Image, push_image, push_text, refuse_lone
from ._jobs import Floats, OnError, Push, as_rows
from ._native import DEFAULT_MODEL, Engine


class Score(NamedTuple):
    """How well a label fits an image."""

    label: str
    cosine: float
    probability: float


class Model:
    """A CLIP or SigLIP model on a device. Any number of threads may share it.

    `name` is a Hugging Face id or a folder, and `revision` a branch, tag or commit of an id. `device` is
    "auto", "cpu", "cuda" or "cuda:N"; only "auto" falls back to the CPU. `batch_size` is the most inputs
    to run at once. `patches` is the most that a NaFlex model cuts an image into. `precision` is "f16", or
    "int8", which is a little less exact.
    """

    def __init__(
        self,
        name: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        device: str = "auto",
        batch_size: int | None = None,
        revision: str | None = None,
        patches: int | None = None,
        precision: str = "f16",
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        if patches is not None and patches < 1:
            raise ValueError(f"patches must be at least 1, not {patches}")
        self._name = os.fspath(name)
        self._engine = Engine(name, device, batch_size, revision, patches, precision)

    @property
    def dimension(self) -> int:
        """The number of values in an embedding."""
        return self._engine.dimension

    @property
    def device(self) -> str:
        """The device in use: "cpu" or "cuda:N"."""
        return self._engine.device

    @property
    def fallback_reason(self) -> str | None:
        """Why "auto" took the CPU, if it did."""
        return self._engine.fallback_reason

    @property
    def batch_size(self) -> int:
        """The most images that run at once. It shrinks when GPU memory is short."""
        return self._engine.batch_size

    def embed_images(
        self, images: Iterable[Image], *, on_error: OnError = None, progress: bool = False
    ) -> Floats:
        """A row of unit length for each path, file's bytes, Pillow image or uint8 array.

        The first bad image raises `InputError`. With `on_error`, each is passed to that function instead,
        and its row is NaN. `progress` draws a bar on standard error.
        """
        refuse_lone(images, "images")
        return self._embed(images, push_image, on_error, progress)

    def embed_texts(
        self, texts: Iterable[str], *, on_error: OnError = None, progress: bool = False
    ) -> Floats:
        """As `embed_images`. A text that is longer than the model's context is cut short."""
        refuse_lone(texts, "texts")
        return self._embed(texts, push_text, on_error, progress)

    def classify(
        self,
        images: Iterable[Image],
        labels: Iterable[str],
        *,
        template: str | Iterable[str] = "a photo of {}",
        top: int | None = None,
        on_error: OnError = None,
        progress: bool = False,
    ) -> list[list[Score]]:
        """For each image, its `top` labels, best first. A bad image that went to `on_error` has none.

        In `template`, {} stands for the label. The embeddings of several templates are averaged.
        """
        refuse_lone(images, "images")
        refuse_lone(labels, "labels")
        if top is not None and top < 1:
            raise ValueError(f"top must be at least 1, not {top}")
        labels = list(labels)
        prompts = self._embed_labels(labels, [template] if isinstance(template, str) else list(template))

        rankings = []
        with closing(_jobs.run(self._engine, images, push_image, on_error, progress)) as batches:
            for batch in batches:
                all_cosines = batch @ prompts.T
                for cosines, chances in zip(all_cosines, self.probabilities(all_cosines), strict=True):
                    best = [] if np.isnan(cosines[0]) else np.argsort(-cosines, kind="stable")[:top].tolist()
                    rankings.append([Score(labels[i], float(cosines[i]), float(chances[i])) for i in best])
        return rankings

    def probabilities(self, cosines: ArrayLike) -> Floats:
        """From the cosines of images with labels, where the labels are the last axis.

        CLIP's add up to one for each image; SigLIP judges each label alone.
        """
        values = np.atleast_1d(np.asarray(cosines, np.float32))
        chances = self._engine.probabilities(values.tobytes(), values.shape[-1])
        return np.frombuffer(chances, np.float32).reshape(values.shape)

    def _embed(self, items: Iterable[object], push: Push, on_error: OnError, progress: bool) -> Floats:
        # It grows in place, where joining the batches at the end would need twice the memory.
        values = bytearray()
        with closing(_jobs.run(self._engine, items, push, on_error, progress)) as batches:
            for batch in batches:
                values += batch.data
        return as_rows(values, self.dimension)

    def _embed_labels(self, labels: list[str], templates: list[str]) -> Floats:
        if not labels:
            raise ValueError("there are no labels")
        if not templates or not all("{}" in template for template in templates):
            raise ValueError("each template needs a {} to stand for the label")
        total = np.zeros((len(labels), self.dimension), np.float32)
        for template in templates:
            total += self.embed_texts(template.replace("{}", label) for label in labels)
        total /= np.linalg.norm(total, axis=1, keepdims=True)
        return total

    def __repr__(self) -> str:
        reason = f", as there is {self.fallback_reason}" if self.fallback_reason else ""
        return f"<ferroclip.Model {self._name} on {self._engine.device_name}{reason}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model cannot be pickled: load one in each process")
