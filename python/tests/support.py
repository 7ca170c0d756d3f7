"""The repository's fixtures, and transformers' answers for them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
IMAGES, BROKEN = FIXTURES / "inputs/images", FIXTURES / "inputs/broken"
COMMAND = Path(sys.executable).with_name("ferroclip")
# Whatever takes longer has hung.
PATIENCE_SECONDS = 120


class Answers:
    def __init__(self, name):
        self.folder = FIXTURES / name
        expected = json.loads((self.folder / "expected.json").read_text("utf-8"))
        self.paths = [IMAGES / name for name in expected["images"]]
        self.images = np.array(list(expected["images"].values()))
        self.strings = [text["text"] for text in expected["texts"]]
        self.texts = np.array([text["embedding"] for text in expected["texts"]])
        self.probabilities = np.array([expected["probabilities"][path.name] for path in self.paths])


CLIP = Answers("tiny-clip")


def assert_right(embeddings, expected):
    assert (embeddings.dtype, embeddings.shape) == (np.float32, expected.shape)
    lengths = np.linalg.norm(embeddings, axis=1)
    np.testing.assert_allclose(lengths, 1, atol=1e-3)
    assert ((embeddings * expected).sum(axis=1) / lengths).min() >= 0.9999


def run(*command, status=0, timeout=PATIENCE_SECONDS, **options):
    ended = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert ended.returncode == status, ended.stderr
    return ended
