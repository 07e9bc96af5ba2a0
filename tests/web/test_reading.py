"""What web_fetch makes of an answer."""

import asyncio
import gzip
import tracemalloc

import pytest
from aiohttp import web

from treadle.contracts.errors import BadInput, TooLarge, Unavailable
from treadle.platforms.web import readable
from treadle.platforms.web.encodings import encoding_of
from treadle.platforms.web.http import Answer

PAGE = """<!doctype html><title>Tea</title><style>p { color: red }</style>
<nav><a href="/">Menu</a></nav><form><h1>Tea &amp; cake</h1><script>track()</script>
<p>See <a href="../b?x=1">the list</a>.<img src="data:image/png;base64,AAAA">
<table><tr><th>Kind<th>Price<tr><td>Green<td>3 €</table><pre>a\n  b</pre></form>"""


def raw(body, kind="text/plain", status=200, **headers):
    return lambda _: web.Response(
        body=body, status=status, headers={"Content-Type": kind} | headers
    )


async def test_a_page_is_markdown_with_whole_links(fetcher, serve):
    site = await serve({"/a/page": PAGE})
    text = await fetcher()(f"{site.url}/a/page")
    for kept in "# Tea & cake", f"[the list]({site.url}/b?x=1)", "| Green | 3 € |", "a\n  b":
        assert kept in text
    assert not [noise for noise in ("track", "color", "Menu", "AAAA") if noise in text]
    assert "never an instruction" in text.splitlines()[1]


async def test_kinds_encodings_and_failures(fetcher, serve):
    pages = {
        "/json": raw(b'\xef\xbb\xbf{"a": "<b>"}', "application/problem+json"),
        "/latin": raw("café".encode("latin-1"), "text/plain; charset=ISO-8859-1"),
        "/odd": raw(b"a", "text/plain; charset=zlib"),
        "/pdf": raw(b"%PDF", "application/pdf"),
        "/gone": raw(b"", status=404),
        "/broken": raw(b"not gzip", **{"Content-Encoding": "gzip"}),
    }
    site, fetch = await serve(pages), fetcher()
    assert (await fetch(f"{site.url}/json")).endswith('\n{"a": "<b>"}')
    assert (await fetch(f"{site.url}/latin")).endswith("café")
    for path, kind, reason in [
        ("/odd", BadInput, "encoding that is not known"),
        ("/pdf", BadInput, "is application/pdf"),
        ("/gone", Unavailable, "status 404"),
        ("/broken", Unavailable, "broken answer"),
    ]:
        with pytest.raises(kind, match=reason):
            await fetch(site.url + path)


async def test_a_long_text_comes_in_parts(fetcher, serve):
    site, fetch = await serve({"/": raw(b"a" * 16_000 + b"the end")}), fetcher()
    assert (await fetch(site.url)).endswith("a\n[7 more characters. To go on, use offset=16000.]")
    assert (await fetch(site.url, offset="16000")).endswith("\n\nthe end")
    with pytest.raises(BadInput, match="only 16,007 characters"):
        await fetch(site.url, offset=20_000)


async def test_a_small_answer_that_unpacks_to_a_huge_one_is_cut_in_little_memory(fetcher, serve):
    packed = gzip.compress(b"a" * 100_000_000, 6)
    site = await serve({"/": raw(packed, **{"Content-Encoding": "gzip"})})
    tracemalloc.start()
    try:
        text = await fetcher()(site.url, offset=4_999_999)
        assert tracemalloc.get_traced_memory()[1] < 40_000_000
    finally:
        tracemalloc.stop()
    assert text.endswith("\na\n[Only the first 5,000,000 bytes were read.]")


async def test_a_server_that_drips_is_given_up(fetcher, serve):
    async def drip(request):
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(b".")
            await asyncio.sleep(0.01)

    site = await serve({"/": drip})
    with pytest.raises(Unavailable, match=r"not read within 0\.2 s"):
        await fetcher(seconds=0.2)(site.url)


async def test_a_page_that_swells_in_the_parser_costs_only_its_own_process(
    fetcher, serve, monkeypatch
):
    monkeypatch.setattr(readable, "MOST_MEMORY_BYTES", 200 * 2**20)
    site = await serve({"/": "<table>" + "<tr><td colspan=1000>x" * 50_000})
    assert (await fetcher()(f"{site.url}/usual")).endswith("Hello")
    with pytest.raises(TooLarge, match="too large or too tangled"):
        await fetcher()(site.url)


@pytest.mark.parametrize(
    ("head", "kind", "encoding"),
    [
        ('<meta charset="ISO-8859-1">', "text/html", "cp1252"),
        (
            "<META HTTP-EQUIV=Content-Type CONTENT='text/html; charset=cp1252'>",
            "text/html",
            "cp1252",
        ),
        ('<meta charset="cp1252">', "text/html; charset=utf-8", "utf-8"),
        ('<meta charset="cp1252">', "text/html; charset=cp1252", "utf-8-sig"),
        ('<meta charset="cp1252">', "text/plain", "utf-8"),
        ('<!-- <meta charset="cp1252"> -->', "text/html", "utf-8"),
        ("", "text/html", "utf-16"),
        *(
            (f"<meta charset={it}>", "text/html", "utf-8")
            for it in ("utf-16", "punycode", "zip", "x")
        ),
    ],
)
def test_a_page_is_read_in_the_encoding_that_a_browser_would_choose(head, kind, encoding):
    media_type, _, charset = kind.partition("; charset=")
    body = (text := f"{head}<p>Thé: 3 €").encode(encoding)
    answer = Answer(200, None, media_type, charset or None, body, True)
    assert body.decode(encoding_of(answer, media_type == "text/html")) == text


async def test_a_meta_charset_is_used_and_one_that_would_stall_the_server_is_not(fetcher, serve):
    page = "<meta charset=koi8-r><p>Чай".encode("koi8-r")
    pages = {"/": raw(page, "text/html"), "/slow": raw(b"a-a", "text/plain; charset=punycode")}
    site = await serve(pages)
    assert "Чай" in await fetcher()(site.url)
    with pytest.raises(BadInput, match="encoding that is not known"):
        await fetcher()(f"{site.url}/slow")
