"""Compares a ferroclip program with each family's own library on full-size checkpoints. Needs no network.

    python scripts/parity.py target/release/ferroclip FOLDER [MODEL]...

A MODEL is the folder of any checkpoint, or the name of a seeded one, which is written into FOLDER
unless it is there already. The default is every seeded one. Exits with 1 if anything falls short.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import reference
import seeded
import torch

RIGHT = 0.9999
BATCH_INDEPENDENT = 0.99999
# Two inputs must be this far apart at least, or a cosine of RIGHT would prove little.
APART = 0.999
HEADING = "model           kernels  images     texts      closest pair  batch of 1  same bits"


@dataclass
class Program:
    path: Path
    device: str
    # On the CPU, the one name "cpu".
    kernel_sets: list[str]

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> Self:
        device = arguments.device or ("cuda" if torch.cuda.device_count() else "cpu")
        kernel_sets = ["cpu"] if device == "cpu" else arguments.kernels.split(",")
        return cls(arguments.program.resolve(), device, kernel_sets)

    def embed(self, model: Path, kernels: str, *options: str) -> torch.Tensor:
        """The embeddings of the reference's images, then of its texts."""
        command = [str(self.path), "embed", *map(str, reference.IMAGES), "--model", str(model), *options]
        command += [f"--text={text}" for text in reference.TEXTS]
        command += ["--device", self.device, *([] if kernels == "cpu" else ["--kernels", kernels])]
        output = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
        lines = [json.loads(line) for line in output.splitlines()]
        found = {line.get("image", line.get("text")): line["embedding"] for line in lines}
        inputs = [*reference.IMAGES, *reference.TEXTS]
        return torch.tensor([found[str(name)] for name in inputs], dtype=torch.float64)


def cosines(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.cosine_similarity(a.double(), b.double(), dim=-1)


def closest_pair(embeddings: torch.Tensor) -> float:
    return cosines(embeddings[:, None], embeddings[None]).fill_diagonal_(-1).max().item()


def compare(program: Program, model: Path, kernels: str, right: reference.Answers) -> tuple[str, bool]:
    """A row of the table, and whether all is well."""
    runs: list[list[str]] = [[], [], ["--batch-size", "1"]]
    try:
        with ThreadPoolExecutor(1 if program.device == "cpu" else len(runs)) as pool:
            first, again, alone = pool.map(lambda options: program.embed(model, kernels, *options), runs)
    except subprocess.CalledProcessError as error:
        return f"exit {error.returncode}: {error.stderr.strip()}", False
    images = cosines(first[: len(right.images)], right.images).min().item()
    texts = cosines(first[len(right.images) :], right.texts).min().item()
    closest = max(closest_pair(right.images), closest_pair(right.texts))
    batch = cosines(first, alone).min().item()
    same = torch.equal(first, again)
    row = f"{images:<11.7f}{texts:<11.7f}{closest:<14.4f}{batch:<12.7f}{'yes' if same else 'no'}"
    return (
        row,
        images >= RIGHT and texts >= RIGHT and closest <= APART and batch >= BATCH_INDEPENDENT and same,
    )


def check(program: Program, folder: Path, name: str, threads: int) -> bool:
    torch.set_num_threads(threads)
    model = seeded.write(seeded.MODELS[name], folder / name) if name in seeded.MODELS else Path(name)
    right = reference.answers(model, reference.IMAGES, reference.TEXTS, program.device)
    torch.cuda.empty_cache()
    all_well = True
    for kernels in program.kernel_sets:
        row, well = compare(program, model, kernels, right)
        print(f"{model.name[:15]:<16}{kernels:<9}{row}{'' if well else '  FAILED'}", flush=True)
        all_well &= well
    return all_well


def program_parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that `Program.of` reads."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program", type=Path)
    parser.add_argument("--device", help="cpu or cuda[:N]; default: cuda if there is a GPU")
    parser.add_argument("--kernels", default="basic,turing,ampere,hopper", help="default: %(default)s")
    return parser


def main() -> None:
    parser = program_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"a folder, or {', '.join(seeded.MODELS)}")
    arguments = parser.parse_args()
    models = arguments.models or list(seeded.MODELS)
    if unknown := [name for name in models if name not in seeded.MODELS and not Path(name).is_dir()]:
        parser.error(f"no such model: {', '.join(unknown)}")

    program = Program.of(arguments)
    cores = len(os.sched_getaffinity(0))
    workers = 1 if program.device == "cpu" else min(len(models), cores)

    print(HEADING, flush=True)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        checks = [pool.submit(check, program, arguments.folder, name, cores // workers) for name in models]
        sys.exit(0 if all([future.result() for future in checks]) else 1)


if __name__ == "__main__":
    main()
