"""Times `ferroclip search`, from process start to exit, over stores of up to a million random rows.

    python benches/search.py target/release/ferroclip [--model ID]

The stores are written here, from docs/storage.md, and every answer is checked against numpy.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

PHOTO = Path(__file__).resolve().parents[1] / "tests/fixtures/inputs/images/plain.jpg"
PART_ROWS = 62_500
SIZES = [PART_ROWS, 250_000, 500_000, 1_000_000]
RUNS = 9
TOP = 10


def ferroclip(*arguments: str | Path) -> str:
    command = [sys.argv[1], *arguments, *sys.argv[2:]]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write_part(store: Path, number: int, query: npt.NDArray[np.float32]) -> npt.NDArray[np.float32]:
    """Writes random rows that are named by their position, and returns their cosines with `query`."""
    rows = np.random.default_rng(number).standard_normal((PART_ROWS, len(query)), dtype=np.float32)
    stored = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float16)
    np.save(store / f"img_emb/img_emb_{number:011}.npy", stored)

    names = pa.array([f"/{number * PART_ROWS + row}" for row in range(PART_ROWS)])
    nulls = pa.nulls(PART_ROWS, pa.string())
    columns = {
        "image_path": names,
        "caption": nulls,
        "ferroclip_file": names,
        "ferroclip_member": nulls,
        "ferroclip_stamp": names,
        "ferroclip_json": nulls,
    }
    table = pa.table(columns, metadata={"ferroclip": json.dumps({"captions": False, "replaces": None})})
    pq.write_table(table, store / f"metadata/metadata_{number:011}.parquet", row_group_size=1024)
    return np.asarray(stored.astype(np.float32) @ query)


def processor_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def time_search(store: Path, rows: int, expected: list[str]) -> None:
    seconds, before = [], processor_seconds()
    for _ in range(RUNS):
        start = time.perf_counter()
        hits = ferroclip("search", "--like", PHOTO, "--index", store, "--top", str(TOP), "--json")
        seconds.append(time.perf_counter() - start)
        assert [json.loads(hit)["image"] for hit in hits.splitlines()] == expected
    spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
    processor = (processor_seconds() - before) / RUNS
    print(f"| {rows:,} | {statistics.median(seconds):.2f} | {spread} | {processor:.2f} |")


def main(store: Path) -> None:
    ferroclip("embed", PHOTO, "--out", store)
    query = np.array(json.loads(ferroclip("embed", PHOTO))["embedding"], dtype=np.float32)
    print("| Rows | Seconds, median | Range | Processor seconds |\n| ---: | ---: | ---: | ---: |")
    time_search(store, 1, [str(PHOTO)])

    cosines: list[npt.NDArray[np.float32]] = []
    for size in SIZES:
        cosines += [write_part(store, number, query) for number in range(len(cosines), size // PART_ROWS)]
        best = np.argsort(-np.concatenate(cosines))[:TOP]
        time_search(store, size, [f"/{row}" for row in best])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        main(Path(work, "store"))
