"""Reads and writes the tables of docs/performance.md, where alone the figures are kept."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/performance.md"


def line_of(cells):
    return f"| {' | '.join(cells)} |"


def table(heading, rows):
    return "\n".join([line_of(heading), "|---" * len(heading) + "|", *map(line_of, rows)])


def recorded(first):
    """The text of the table with this first heading, and its rows, the heading among them."""
    text = re.search(rf"^\| {re.escape(first)} \|.*(\n\|.*)*", PAGE.read_text(), re.M)[0]
    heading, _, *lines = text.splitlines()
    return text, [[cell.strip() for cell in it.split("|")[1:-1]] for it in (heading, *lines)]


def record(heading, rows):
    """Each row takes the place of the one with its first cell, or comes last."""
    text, (_, *before) = recorded(heading[0])
    merged = {row[0]: row for row in (*before, *rows)}
    PAGE.write_text(PAGE.read_text().replace(text, table(heading, merged.values())))
