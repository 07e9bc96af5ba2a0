"""The manual's pages, as a Markdown parser sees them."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])


class Block(NamedTuple):
    place: str  # such as "cli.md#json"
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.place}:{self.line}"


class Page(NamedTuple):
    anchors: list[str]
    blocks: list[Block]
    links: list[str]
    spans: list[str]  # of code, in the prose


@cache
def page(path):
    found, anchor = Page([], [], [], []), ""
    tokens = MarkdownIt("js-default").parse(path.read_text())
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type in ("fence", "code_block"):
            place, line = f"{path.name}#{anchor}", token.map[0] + 1
            found.blocks.append(Block(place, line, token.info.strip() or "text", token.content))
        elif token.type == "inline":
            parts = token.children
            if before.type == "heading_open":  # as GitHub makes them
                title = "".join(part.content for part in parts).lower()
                anchor = re.sub(r"[^\w -]", "", title).replace(" ", "-")
                found.anchors.append(anchor)
            found.links.extend(
                filter(None, (it.attrGet("href") or it.attrGet("src") for it in parts))
            )
            found.spans.extend(part.content for part in parts if part.type == "code_inline")
    return found


BLOCKS = [block for path in PAGES for block in page(path).blocks]


def example(place, language):
    (text,) = (it.text for it in BLOCKS if (it.place, it.language) == (place, language))
    return text
