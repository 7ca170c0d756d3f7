#!/usr/bin/env python3
"""Races ferroclip against PyTorch, cuBLAS and cuDNN on one GPU, and prints each ratio.

    python benches/peers/race.py MODELS [WORD]...

MODELS is a folder for seeded checkpoints, which are written if they are missing. With WORDs, only
rows that hold one of them are run. The two sides take turns, so both meet the same clocks and heat.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rows import ENCODER_SHAPES, Job, Row, cpu_table, is_ours, table

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TURN_SECONDS = 0.05
# The rows whose compiled peers fit into 80 GB together.
COMPILED_AT_ONCE = 9
FIRST_EMBEDDING = """
import sys, torch, transformers, PIL.Image
model = transformers.AutoModel.from_pretrained(sys.argv[1], dtype=torch.float16).cuda()
processor = transformers.AutoImageProcessor.from_pretrained(sys.argv[1])
pixels = processor(PIL.Image.open(sys.argv[2]), return_tensors="pt")
with torch.no_grad():
    print(model.get_image_features(pixels.pixel_values.cuda().half()).pooler_output.tolist())
"""


class Side:
    """A process that runs jobs on request: contender.rs or peer.py."""

    def __init__(self, *command: str | Path) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, request: dict[str, Any]) -> float:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise RuntimeError(f"{self.process.args!r} failed on {request}")
        return float(answer)

    def timer(self) -> Callable[[], float]:
        """Times the job that was set up last, for about one turn."""
        repeats = max(2, round(TURN_SECONDS / self.ask({"time": 2})))
        return lambda: self.ask({"time": repeats})

    def close(self) -> None:
        self.process.communicate()


def pytorch() -> Side:
    return Side(sys.executable, HERE / "peer.py")


def compiled(job: Job) -> Side:
    side = pytorch()
    side.ask(job)
    return side


def race(name: str, ours: Callable[[], float], peers: list[Callable[[], float]], rounds: int) -> float:
    """Prints a row of the table, against the quickest of `peers`, and returns its ratio."""
    timers = [ours, *peers]
    times: list[list[float]] = [[] for _ in timers]
    for turn in range(rounds * len(timers)):
        # Each round starts one side later.
        side = (turn + turn // len(timers)) % len(timers)
        times[side].append(timers[side]())
    best = min(times[1:], key=statistics.median)
    low, ratio, high = statistics.quantiles(
        [theirs / own for own, theirs in zip(times[0], best, strict=True)]
    )
    own_ms, peer_ms = (1e3 * statistics.median(side) for side in (times[0], best))
    print(f"| {name} | {own_ms:.4g} | {peer_ms:.4g} | {ratio:.2f} | {low:.2f} to {high:.2f} |", flush=True)
    return ratio


def wall_clock(*command: str | Path) -> Callable[[], float]:
    def timer() -> float:
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start

    return timer


def race_compiled(rows: list[Row], ours: Side, rounds: int) -> None:
    """Compiling takes far longer than racing, so these rows' peers are set up at once, in a process each."""
    with ThreadPoolExecutor(max_workers=2 * len(rows)) as pool:
        compiling = [pool.map(compiled, row.peers) for row in rows]
        # None may still be using the GPU when the first is timed.
        peers = [list(sides) for sides in compiling]
        for row, sides in zip(rows, peers, strict=True):
            ours.ask(row.ours)
            race(row.name, ours.timer(), [side.timer() for side in sides], rounds)
        list(pool.map(Side.close, itertools.chain(*peers)))


def race_rows(rows: list[Row], contender: Path, rounds: int) -> None:
    ours, twin, torch = Side(contender), Side(contender), pytorch()
    slow = [row for row in rows if row.is_compiled]
    for first in range(0, len(slow), COMPILED_AT_ONCE):
        race_compiled(slow[first : first + COMPILED_AT_ONCE], ours, rounds)
    ratios = {}
    for row in (row for row in rows if not row.is_compiled):
        peer = twin if is_ours(row.peers[0]) else torch
        peer.ask(row.peers[0])
        ours.ask(row.ours)
        ratios[row.name] = race(row.name, ours.timer(), [peer.timer()], rounds)
    if all(name in ratios for name in ENCODER_SHAPES):
        mean = statistics.geometric_mean(ratios[name] for name in ENCODER_SHAPES)
        print(f"| Matmul + bias, geometric mean of those four | | | {mean:.2f} | |")
    for side in (ours, twin, torch):
        side.close()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", type=Path)
    parser.add_argument("words", nargs="*")
    parser.add_argument(
        "--programs", type=Path, help="a folder with `ferroclip` and `contender` already built"
    )
    parser.add_argument("--cpu", action="store_true", help="race the CPU back end against PyTorch in f32")
    parser.add_argument("--rounds", type=int, default=9, help="turns for each side (default %(default)s)")
    arguments = parser.parse_intermixed_args()

    def wanted(name: str) -> bool:
        return not arguments.words or any(word in name for word in arguments.words)

    if arguments.programs:
        program, contender = arguments.programs / "ferroclip", arguments.programs / "contender"
    else:
        subprocess.run(
            ["cargo", "build", "--release", "--bins", "--example", "contender"], cwd=ROOT, check=True
        )
        program, contender = ROOT / "target/release/ferroclip", ROOT / "target/release/examples/contender"
    rows = [row for row in (cpu_table if arguments.cpu else table)(arguments.models) if wanted(row.name)]
    default_model = arguments.models / "siglip-b16"
    needed = {Path(job["model"]) for row in rows if row.is_model for job in row.ours.values()} | {
        default_model
    }
    writer = [sys.executable, str(ROOT / "scripts/seeded.py"), str(arguments.models)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(subprocess.check_call, [[*writer, path.name] for path in needed if not path.exists()]))

    print("| Work | ferroclip, ms | Peer, ms | Ratio | Quartiles |\n| --- | --- | --- | --- | --- |")
    race_rows(rows, contender, arguments.rounds)
    if not arguments.cpu and wanted(name := "Process start to first embedding, SigLIP B/16"):
        photo = ROOT / "tests/fixtures/inputs/images/plain.jpg"
        ours = wall_clock(program, "embed", photo, "--model", default_model, "--device", "cuda")
        race(name, ours, [wall_clock(sys.executable, "-c", FIRST_EMBEDDING, default_model, photo)], rounds=3)


if __name__ == "__main__":
    main()
