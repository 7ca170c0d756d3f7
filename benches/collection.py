"""Races `ferroclip embed --out` against DALI feeding a compiled tower, from JPEG files to embeddings.

    python benches/collection.py target/release/ferroclip FOLDER

FOLDER keeps the sets of files and the seeded checkpoints between runs, in 3 GB. Start-up is left out
on every side, and the sides take turns. docs/benchmarks.md describes the sets and the sides.
"""

import argparse
import contextlib
import importlib.util
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from files import sets
from files.sides import Library, Peer, Program, Side

SEEDED = Path(__file__).resolve().parent.parent / "scripts/seeded.py"
SIGLIP, CLIP = "siglip-b16", "clip-b32"
PEERS = ["dali", "dali-overlapped", "nvjpeg"]


@dataclass
class Heat:
    """A set of files under some conditions, and the models that it is run with by default."""

    files: str
    models: list[str]
    cores: int | None = None


HEATS = {
    "640x480": Heat("640x480", [SIGLIP, CLIP]),
    "256x256": Heat("256x256", [SIGLIP, CLIP]),
    "web-mixed": Heat("web-mixed", [SIGLIP, CLIP]),
    "12mp": Heat("12mp", [SIGLIP]),
    "640x480-4-cores": Heat("640x480", [SIGLIP], cores=4),
    "256x256-tars": Heat("256x256-tars", [CLIP]),
    "640x480-detailed": Heat("640x480-detailed", [SIGLIP, CLIP]),
    "web": Heat("web", [SIGLIP]),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("ferroclip", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="*", choices=HEATS, default=list(HEATS), help="default: all")
    parser.add_argument("--photos", type=Path, help="a folder of your own JPEGs, as one more set")
    parser.add_argument("--models", nargs="+", help="names in scripts/seeded.py, or in FOLDER/models")
    has_dali = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")
    peers = PEERS[:2] if has_dali else PEERS[2:]
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=peers, help=f"default: {' '.join(peers)}"
    )
    parser.add_argument("--library", type=Path, help="the example `library`, built, as one more side")
    parser.add_argument("--other", type=Path, help="another ferroclip program, as one more side")
    parser.add_argument("--device", default="cuda", help="for the ferroclip programs (default: cuda)")
    return parser.parse_args()


def enter(arguments: argparse.Namespace, ending: contextlib.ExitStack) -> dict[str, Side]:
    """The sides for one model."""
    sides: dict[str, Side] = {"ferroclip": Program(arguments.ferroclip, arguments.device)}
    if arguments.library:
        sides["library"] = Library(arguments.library, arguments.device)
    if arguments.other:
        sides["other"] = Program(arguments.other, arguments.device)
    for loader in arguments.peers:
        sides[loader] = peer = Peer(loader)
        ending.callback(peer.process.kill)
    return sides


def prepare(model: Path, sides: dict[str, Side]) -> None:
    if not model.exists():
        subprocess.run([sys.executable, SEEDED, model.parent, model.name], check=True, stdout=sys.stderr)
    with ThreadPoolExecutor() as pool:
        # A peer that fails here has said why, and fails again in each of its turns.
        for side in sides.values():
            pool.submit(side.prepare, model)


def table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def race(heats: dict[str, Heat], files: dict[str, sets.FileSet], sides: dict[str, dict[str, Side]]) -> bool:
    """Prints each row as soon as it is known, and the details at the end. Returns whether nothing failed."""
    names = list(next(iter(sides.values())))
    columns = [*names, *(f"Over {name}" for name in names if name in PEERS)]
    print(table_row("Images a second", "KB a file", "Model", *columns))
    print(table_row("---", "---:", "---", *["---:"] * len(columns)), flush=True)
    details, whole = [], True
    for title, heat in heats.items():
        cores = sorted(os.sched_getaffinity(0))[: heat.cores]
        for model in heat.models:
            cells, rates = {}, {}
            for name, side in sides[model].items():
                try:
                    if figure := side.measure(files[heat.files], cores):
                        cells[name], rates[name] = f"{figure.rate:,.0f}", figure.rate
                        details.append(table_row(title, model, name, figure.detail))
                except (OSError, RuntimeError) as error:
                    print(f"{name} failed on {title}: {error}", file=sys.stderr)
                    cells[name], whole = "failed", False
            if ours := rates.get("ferroclip"):
                cells |= {f"Over {name}": f"{ours / rate:.2f}x" for name, rate in rates.items()}
            kilobytes = f"{files[heat.files].mean_bytes / 1e3:,.0f}"
            print(table_row(title, kilobytes, model, *(cells.get(name, "") for name in columns)), flush=True)
    print(f"\n{table_row('Files', 'Model', 'Side', 'Jobs or settings')}\n{table_row(*['---'] * 4)}")
    print(*details, sep="\n")
    return whole


def main() -> None:
    arguments, start = parse_arguments(), time.perf_counter()
    heats = {name: HEATS[name] for name in arguments.sets}
    needed = list(dict.fromkeys(heat.files for heat in heats.values()))
    if arguments.photos:
        heats["own"] = Heat("own", [SIGLIP, CLIP])
    if not heats:
        raise SystemExit("there is no set to race on")
    for heat in heats.values():
        heat.models = arguments.models or heat.models

    folder = arguments.folder.resolve()
    with contextlib.ExitStack() as ending:
        models = dict.fromkeys(model for heat in heats.values() for model in heat.models)
        sides = {model: enter(arguments, ending) for model in models}
        with ThreadPoolExecutor() as pool:
            preparing = pool.map(prepare, [folder / "models" / model for model in sides], sides.values())
            files = sets.make(folder / "sets", needed, arguments.photos)
            list(preparing)
        print(
            f"Ready after {time.perf_counter() - start:.0f} s, with {len(os.sched_getaffinity(0))} cores.\n"
        )
        whole = race(heats, files, sides)
    print(f"\nFinished after {time.perf_counter() - start:.0f} s.")
    sys.exit(0 if whole else 1)


if __name__ == "__main__":
    main()
