"""Draws docs/images/performance.svg from the table of engines in docs/performance.md."""

from html import escape

from scripts.benchmarks.page import PAGE, recorded

PICTURE = PAGE.parent / "images/performance.svg"
TABLE = "Engine against engine"
COLUMNS, WIDTH, LABEL, BAR, LINE = 2, 420, 90, 250, 20
COLOURS = {"Treadle": "#2563eb", "Floor": "#d1d5db"}
PEER = "#6b7280"


def text(x, y, words, more=""):
    return f'<text x="{x:.0f}" y="{y}"{more}>{escape(words)}</text>'


def panel(title, figures):
    values = {name: float(it.replace(",", "")) for name, it in figures.items() if it}
    better = "more" if title.startswith("Tasks a second") else "less"
    yield text(0, 0, title, ' font-weight="bold"')
    yield text(0, 16, f"{better} is better", f' fill="{PEER}" font-size="11"')
    for n, (name, value) in enumerate(values.items()):
        y, width = 26 + n * LINE, BAR * value / (max(values.values()) or 1)
        yield text(0, y + 12, name)
        colour = COLOURS.get(name, PEER)
        yield f'<rect x="{LABEL}" y="{y}" width="{width:.1f}" height="14" fill="{colour}"/>'
        yield text(LABEL + width + 6, y + 12, figures[name])


def draw():
    _, ((_, *engines), *rows) = recorded(TABLE)
    height, parts = 56 + LINE * len(engines), []
    for n, (title, *figures) in enumerate(rows):
        x, y = 20 + n % COLUMNS * WIDTH, 30 + n // COLUMNS * height
        bars = panel(title, dict(zip(engines, figures, strict=True)))
        parts += f'<g transform="translate({x} {y})">', *bars, "</g>"
    size = f"{COLUMNS * WIDTH} {10 + -(-len(rows) // COLUMNS) * height}"
    style = 'font-family="sans-serif" font-size="13" fill="#111827"'
    top = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size}" {style}>'
    ground = '<rect width="100%" height="100%" fill="#fff"/>'
    PICTURE.write_text("\n".join([top, ground, *parts, "</svg>\n"]))


if __name__ == "__main__":
    draw()
