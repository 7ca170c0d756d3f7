"""Reads a store with the tools that clip-retrieval's users have: numpy, pyarrow and embedding-reader.

pip install embedding-reader pillow
python tests/store/readers.py target/debug/ferroclip
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from embedding_reader import EmbeddingReader
from PIL import Image

MODEL = Path(__file__).resolve().parents[1] / "fixtures/tiny-clip"
IMAGES = 330
SHARDS = 11


def ferroclip(*arguments: str | Path) -> str:
    command = [sys.argv[1], *arguments, "--model", MODEL]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def embeddings(key: str, *arguments: str | Path) -> dict[str, list[float]]:
    lines = map(json.loads, ferroclip("embed", *arguments).splitlines())
    return {line[key]: line["embedding"] for line in lines}


def make_collection(folder: Path) -> None:
    """So few images have a caption, or an odd field, that most shards meet none."""
    random = np.random.default_rng(0)
    folder.mkdir()
    for index in range(IMAGES):
        Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8)).save(folder / f"{index}.png")
        record = {"id": index, "score": 0.5 if index == 7 else index, "error": None}
        rare = {"exif": {"iso": 100}, "caption": "theirs", "error": "none"} if index == 8 else {}
        (folder / f"{index}.json").write_text(json.dumps({**record, **rare}))
        if index % 100 == 0:
            (folder / f"{index}.txt").write_text(f"photo {index}")


def check(folder: Path, store: Path) -> None:
    for shard in range(SHARDS):
        ferroclip("embed", folder, "--out", store, "--shard", f"{shard}/{SHARDS}")

    table = pq.read_table(store / "metadata").to_pydict()
    assert sorted(table["id"]) == list(range(IMAGES))
    assert table["image_path"] == [str(folder / f"{index}.png") for index in table["id"]]
    assert table["score"] == [0.5 if index == 7 else index for index in table["id"]]
    assert table["exif.iso"] == [100 if index == 8 else None for index in table["id"]]
    assert table["caption"] == [None if index % 100 else f"photo {index}" for index in table["id"]]

    images = embeddings("image", folder)
    texts = embeddings("text", *(f"--text={caption}" for caption in table["caption"] if caption))
    zero = [0.0] * len(texts["photo 0"])
    for name, expected in [
        ("img_emb", [images[path] for path in table["image_path"]]),
        ("text_emb", [texts.get(caption, zero) for caption in table["caption"]]),
    ]:
        stored = np.concatenate([np.load(path) for path in sorted((store / name).iterdir())])
        assert stored.dtype == np.float16
        np.testing.assert_allclose(stored, expected, atol=1e-3)

        reader = EmbeddingReader(
            str(store / name),
            "parquet_npy",
            metadata_folder=str(store / "metadata"),
            meta_columns=["image_path", "caption", "exif.iso"],
        )
        [(batch, metadata)] = reader(batch_size=IMAGES, show_progress=False)
        np.testing.assert_array_equal(batch, stored)
        assert list(metadata["image_path"]) == table["image_path"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        make_collection(Path(work, "photos"))
        check(Path(work, "photos"), Path(work, "store"))
    print("numpy, pyarrow and embedding-reader agree")
