"""Draws a chart from a benchmark's table, or from a page that holds it.

python benches/chart.py docs/benchmarks.md docs/ladders.svg    # the table of `cargo bench`
python benches/chart.py docs/speed.md docs/speed.svg           # the table of peers/race.py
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
RACES = ("Image tower", "One image")
PEERS = {"cuBLAS", "torch.compile"}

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


def read_panels(table: str) -> dict[str, list[Rung]]:
    panels: dict[str, list[Rung]] = {name: [] for name in LADDERS}
    races = []
    for line in table.splitlines():
        cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        if len(cells) == 5 and cells[0] in panels:
            panels[cells[0]].append(Rung(name=cells[1], rate=cells[3]))
        elif len(cells) == 5 and cells[0].startswith(RACES):
            races.append(cells)
    # By model, so that each one's two races stand side by side.
    for name, ours, theirs, *_ in sorted(races, key=lambda cells: cells[0].rpartition(", ")[2]):
        panels[name] = [Rung("ferroclip", f"{ours} ms"), Rung("torch.compile", f"{theirs} ms")]
    return {name: rungs for name, rungs in panels.items() if rungs}


def panel(title: str, rungs: list[Rung], x: int, y: int) -> list[str]:
    """One ladder or race, with its longest bar at full width."""
    shapes = [f'<text x="{x}" y="{y + 15}" font-weight="bold">{escape(title)}</text>']
    longest = max(rung.value for rung in rungs)
    left = x + LABEL_WIDTH
    for line, rung in enumerate(rungs, start=1):
        top, width = y + line * LINE, max(1, round(BAR_WIDTH * rung.value / longest))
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
    parser = argparse.ArgumentParser(description="Draws a benchmark's results as an SVG chart.")
    parser.add_argument("table", type=Path, help="a Markdown file with its table")
    parser.add_argument("svg", type=Path, help="the chart to write")
    arguments = parser.parse_args()
    try:
        ladders = read_panels(arguments.table.read_text(encoding="utf-8"))
        if not ladders:
            raise SystemExit(f"error: {arguments.table} has nothing to draw, which needs a run on a GPU")
        arguments.svg.write_text(chart(ladders), encoding="utf-8")
    except OSError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
