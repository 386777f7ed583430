"""A part's table as Markdown, and its place in docs/performance.md."""

import dataclasses
import json
import re
from collections.abc import Iterable
from pathlib import Path

from benchmarks import chart
from benchmarks.table import Table, figures, shown


def markdown(table: Table) -> str:
    rounds = {
        name: max((len(figures(cell)) for cell in cells.values()), default=0)
        for name, cells in table.rows.items()
    }
    columns = sorted(table.columns, key=lambda column: column == "Synced")
    rows = [
        [name, *(shown(cells.get(column, "")) for column in columns)]
        for name, cells in table.rows.items()
    ]
    if any(isinstance(cell, list | tuple) for row in table.rows.values() for cell in row.values()):
        columns.append("Rounds")
        rows = [[*row, str(rounds[row[0]] or "")] for row in rows]
    verdicts = [
        [wanted, reached, "met" if is_met else "**missed**"]
        for wanted, reached, is_met in table.targets
    ]
    blocks = [
        _grid([table.heading, *columns], rows),
        _grid(["Target", "Reached", "Verdict"], verdicts) if verdicts else "",
        "\n".join(table.notes),
    ]
    return "\n\n".join(filter(None, blocks))


def publish(root: Path, part: str, caption: str, table: Table) -> None:
    """Rewrite one part's figures, chart and table. A part that is new goes at the page's end."""
    for folder in ("benchmarks/results", "docs/charts"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    figures_ = json.dumps(dataclasses.asdict(table), indent=1)
    (root / f"benchmarks/results/{part}.json").write_text(figures_ + "\n")
    opening, closing = f"<!-- {part} -->", f"<!-- /{part} -->"
    blocks = [opening, f"`{part}`: {caption}.", markdown(table), closing]
    picture = root / f"docs/charts/{part}.svg"
    if drawing := chart.draw(caption, table):
        picture.write_text(drawing)
        blocks.insert(2, f"![A chart of the table below](charts/{part}.svg)")
    else:
        picture.unlink(missing_ok=True)
    page, section = root / "docs/performance.md", "\n\n".join(blocks)
    place = re.compile(f"{re.escape(opening)}.*?{re.escape(closing)}", re.S)
    text, found = place.subn(lambda _: section, page.read_text())
    page.write_text(text if found else f"{text}\n{section}\n")


def _grid(columns: list[str], rows: Iterable[list[str]]) -> str:
    heading, *lines = (f"| {' | '.join(cells)} |" for cells in (columns, *rows))
    return "\n".join([heading, "|---" * len(columns) + "|", *lines])
