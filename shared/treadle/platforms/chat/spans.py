"""Markdown as a flat run of styled text, which can be cut anywhere."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

MOST_LINK_LENGTH = 1500  # once escaped; a longer address stays text, so that any span fits a part
WIDEST_COLUMN = 40
DEEPEST = 20  # text that nests further is sent as it was written

# With references on, a line such as "[1]: note" would vanish.
# The parser drops what is past `maxNesting`, and looks that far ahead from each open bracket.
_PARSER = MarkdownIt("js-default", {"maxNesting": DEEPEST + 2}).disable("reference")
_ADDRESS = re.compile(r"""(https?://(?:[^\s<>|`"()]|\([^\s<>|`"()]*\))+(?<!['.,:;!?\]*_~]))""")
# Any other scheme could name a person or a room: tg://user?id=1, or !channel on Slack.
_SAFE_LINK = re.compile(r"(https?://|mailto:)[^\s<>|`]+", re.IGNORECASE)
_LANGUAGE = re.compile(r"[A-Za-z0-9_+#-]{0,20}")
_MARKS = {"strong": "bold", "em": "italic", "s": "struck"}


class Style(NamedTuple):
    marks: frozenset[str] = frozenset()  # of bold, italic and struck
    link: str | None = None
    bare: bool = False  # the link's text is its address
    code: bool = False
    fence: str | None = None  # the language of a block of code, or "" for none


class Span(NamedTuple):
    text: str
    style: Style = Style()


def read(markdown: str) -> list[Span]:
    text = markdown.encode(errors="replace").decode()  # half a surrogate pair cannot be sent
    tokens = _PARSER.parse(text)
    if _too_deep(tokens, 0):
        return [Span(text)]
    found = _blocks(SyntaxTreeNode(tokens), "", "\n\n")
    runs = groupby((span for span in found if span.text), lambda span: span.style)
    return [Span("".join(span.text for span in run), style) for style, run in runs]


def _too_deep(tokens: Sequence[Token], above: int) -> bool:
    return any(
        above + token.level > DEEPEST or _too_deep(token.children or (), above + token.level + 1)
        for token in tokens
    )


def _blocks(parent: SyntaxTreeNode, margin: str, gap: str) -> Iterator[Span]:
    for index, node in enumerate(parent.children):
        fenced = node.type in ("fence", "code_block", "table")
        if index or (fenced and margin):
            yield Span(gap if index else "\n")
            yield Span("" if fenced else margin)
        match node.type:
            case "paragraph" | "heading":
                marks = frozenset({"bold"} if node.type == "heading" else ())
                yield from _inline(node.children[0], Style(marks), margin)
            case "fence" | "code_block":
                language = _LANGUAGE.findall(node.info.strip())[0]
                yield Span(node.content.removesuffix("\n"), Style(fence=language))
            case "table":
                yield Span(_table(node), Style(fence=""))
            case "blockquote":
                yield Span("> ")
                yield from _blocks(node, margin + "> ", "\n")
            case "bullet_list" | "ordered_list":
                for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
                    yield Span(f"\n{margin}" if item is not node.children[0] else "")
                    yield Span("• " if node.type == "bullet_list" else f"{number}. ")
                    yield from _blocks(item, margin + "    ", "\n")
            case "hr":
                yield Span("———")


def _inline(parent: SyntaxTreeNode, style: Style, margin: str) -> Iterator[Span]:
    for node in parent.children:
        match node.type:
            case "softbreak" | "hardbreak":
                yield Span(f"\n{margin}")
            case "code_inline":
                yield Span(node.content, style if style.link else Style(code=True))
            case "strong" if node.markup == "__":  # far more often __init__.py than bold
                yield from (Span("__", style), *_inline(node, style, margin), Span("__", style))
            case "strong" | "em" | "s":
                marks = style.marks | {_MARKS[node.type]}
                yield from _inline(node, style._replace(marks=marks), margin)
            case "link" | "image":
                yield from _link(node, style, margin)
            case _ if style.link:
                yield Span(node.content, style)
            case _:
                for index, piece in enumerate(_ADDRESS.split(node.content)):
                    yield _address(piece, style) if index % 2 else Span(piece, style)


def _link(node: SyntaxTreeNode, style: Style, margin: str) -> Iterator[Span]:
    address = str(node.attrs.get("href") or node.attrs.get("src") or "")
    if node.markup == "autolink":
        yield _address(node.children[0].content, style)
    elif not node.children:
        yield _address(address, style)
    elif _can_link(address):
        yield from _inline(node, style._replace(link=address), margin)
    else:
        yield from _inline(node, style, margin)
        yield Span(f" ({address})" if address else "", style)


def _address(text: str, style: Style) -> Span:
    return Span(text, style._replace(link=text, bare=True) if _can_link(text) else style)


def _can_link(address: str) -> bool:
    length = len(address.encode()) + 4 * address.count("&")
    return length <= MOST_LINK_LENGTH and bool(_SAFE_LINK.fullmatch(address))


def _table(table: SyntaxTreeNode) -> str:
    rows = [[_cell(cell) for cell in row.children] for row in table.walk() if row.type == "tr"]
    widths = [min(max(map(len, cells)), WIDEST_COLUMN) for cells in zip_longest(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _cell(cell: SyntaxTreeNode) -> str:
    return "".join(
        f"{text} ({style.link})" if style.link and not style.bare else text
        for text, style in _inline(cell.children[0], Style(), "")
    )
