"""Draws the ladders from the table that `cargo bench` writes, or from a page that holds that table.

python benches/chart.py target/criterion/kernels.md docs/ladders.svg
"""

import argparse
from dataclasses import dataclass
from html import escape
from pathlib import Path

LADDERS = [
    "matmul f16",
    "matmul f32",
    "layernorm f16, rows of 4096",
    "softmax f16, rows of 4096",
    "transpose f16",
    "max pool f16, NCHW",
]
PEERS = {"cuBLAS"}

COLUMNS = 2
LABEL_WIDTH, BAR_WIDTH, VALUE_WIDTH = 110, 220, 100
PANEL_WIDTH = LABEL_WIDTH + BAR_WIDTH + VALUE_WIDTH
LINE, MARGIN = 22, 16
OURS, THEIRS = "#c8501e", "#8a8f98"


@dataclass
class Rung:
    name: str
    rate: str

    @property
    def value(self) -> float:
        return float(self.rate.split()[0])


def read_ladders(table: str) -> dict[str, list[Rung]]:
    ladders: dict[str, list[Rung]] = {name: [] for name in LADDERS}
    for line in table.splitlines():
        cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        if len(cells) == 5 and cells[0] in ladders:
            ladders[cells[0]].append(Rung(name=cells[1], rate=cells[3]))
    return {name: rungs for name, rungs in ladders.items() if rungs}


def panel(title: str, rungs: list[Rung], x: int, y: int) -> list[str]:
    """One ladder, with its longest bar at full width."""
    shapes = [f'<text x="{x}" y="{y + 15}" font-weight="bold">{escape(title)}</text>']
    fastest = max(rung.value for rung in rungs)
    left = x + LABEL_WIDTH
    for line, rung in enumerate(rungs, start=1):
        top, width = y + line * LINE, max(1, round(BAR_WIDTH * rung.value / fastest))
        colour = THEIRS if rung.name in PEERS else OURS
        shapes += [
            f'<text x="{left - 6}" y="{top + 15}" text-anchor="end">{escape(rung.name)}</text>',
            f'<rect x="{left}" y="{top + 3}" width="{width}" height="{LINE - 6}" fill="{colour}"/>',
            f'<text x="{left + width + 6}" y="{top + 15}">{escape(rung.rate)}</text>',
        ]
    return shapes


def chart(ladders: dict[str, list[Rung]]) -> str:
    panels, shapes, y = list(ladders.items()), [], MARGIN
    for first in range(0, len(panels), COLUMNS):
        row = panels[first : first + COLUMNS]
        for column, (title, rungs) in enumerate(row):
            shapes += panel(title, rungs, MARGIN + column * PANEL_WIDTH, y)
        y += (1 + max(len(rungs) for _, rungs in row)) * LINE + MARGIN
    size = f'width="{2 * MARGIN + COLUMNS * PANEL_WIDTH}" height="{y}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
            f'<rect {size} fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws the kernel ladders as an SVG chart.")
    parser.add_argument("table", type=Path, help="a Markdown file with the table of `cargo bench`")
    parser.add_argument("svg", type=Path, help="the chart to write")
    arguments = parser.parse_args()
    try:
        ladders = read_ladders(arguments.table.read_text(encoding="utf-8"))
        if not ladders:
            raise SystemExit(f"error: {arguments.table} has no ladder; those need a GPU")
        arguments.svg.write_text(chart(ladders), encoding="utf-8")
    except OSError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
