"""HTML as Markdown. A page can be made to cost the parser any time or memory, so each is read by
a process of its own, which has limits."""

import asyncio
import os
import resource
import sys
from contextlib import suppress

from treadle.contracts.errors import TooLarge

MOST_CHARACTERS = 2_000_000
MOST_MEMORY_BYTES = 2**30
MOST_CPU_SECONDS = 10


async def readable(html: str, url: str) -> str:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__, url, str(MOST_MEMORY_BYTES)),
        env={"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        text, _ = await process.communicate(html.encode(errors="replace"))
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise TooLarge(f"{url} is too large or too tangled to be read as text.")
    return text.decode()


def _convert(html: str, url: str) -> str:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        base_url=url,
        compact_tables=True,
        skip_images=True,
        hidden_content="reachable",
        extract_metadata=False,
        preprocessing=PreprocessingOptions(remove_forms=False),  # some sites are one big form
    )
    return (convert(html, options).content or "").strip()


if __name__ == "__main__":
    for kind, most in (
        (resource.RLIMIT_AS, int(sys.argv[2])),
        (resource.RLIMIT_CPU, MOST_CPU_SECONDS),
        (resource.RLIMIT_CORE, 0),
    ):
        with suppress(ValueError):  # it is lower already, or macOS does not have it
            resource.setrlimit(kind, (most, most))
    markdown = _convert(sys.stdin.buffer.read().decode(), sys.argv[1])
    cut = "\n[The rest of the page is left out.]" if len(markdown) > MOST_CHARACTERS else ""
    sys.stdout.buffer.write((markdown[:MOST_CHARACTERS] + cut).encode())
