"""Where web_fetch will and will not connect."""

import asyncio
import socket
import ssl
from contextlib import closing

import pytest
import trustme
from aiohttp import web

from treadle.contracts.addresses import is_public
from treadle.contracts.errors import BadInput, Forbidden, Unavailable

PUBLIC, PRIVATE = "127.0.0.1", "127.0.0.2"


def text(body="plain"):
    return lambda _: web.Response(text=body)


def moved(to):
    return lambda _: web.Response(status=302, headers={"Location": to})


def test_addresses_that_are_not_public():
    private = """0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.169.254 172.16.0.1 192.168.1.1
    168.63.129.16 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1
    ::ffff:10.0.0.1 ::ffff:0:7f00:1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 fc00::1
    fe80::1%eth0 fec0::1 ff02::1"""
    assert not [address for address in private.split() if is_public(address)]
    assert all(map(is_public, ["93.184.216.34", "2606:4700::1", "64:ff9b::5db8:d822"]))


async def test_a_private_address_is_refused_however_it_is_reached(fetcher, serve, names):
    inside = await serve(host=PRIVATE)
    port = inside.port
    site = await serve({"/name": moved(f"http://inside.test:{port}/"), "/ip": moved(inside.url)})
    names.answers["mixed.test"] = [[PUBLIC, PRIVATE]]
    listed = fetcher("allowed", [f"*.test:{port}", f"inside.test:{port}"])
    for fetch, url in [
        (fetcher(), inside.url),
        (fetcher(), f"http://mixed.test:{port}/"),
        (fetcher(), f"http://site.test:{site.port}/name"),
        (fetcher(), f"http://site.test:{site.port}/ip"),
        (listed, f"http://inside.test:{port}/"),
    ]:
        with pytest.raises(Forbidden, match="has a private address"):
            await fetch(url)
    assert not inside.requests


async def test_the_real_rule_refuses_loopback_until_the_operator_lists_it(fetcher, serve, names):
    site = await serve({"/": text()})
    names.answers |= {"localhost": [[PUBLIC]], "2130706433": [[PUBLIC]], "0x7f.1": [[PUBLIC]]}
    names.answers["::ffff:7f00:1"] = names.answers[f"::ffff:{PUBLIC}"] = [[f"::ffff:{PUBLIC}"]]
    for host in PUBLIC, "LOCALHOST.", "2130706433", "0x7f.1", f"[::ffff:{PUBLIC}]", "site.test":
        with pytest.raises(Forbidden, match="has a private address"):
            await fetcher(public=is_public)(f"http://{host}:{site.port}/")
    with pytest.raises(Forbidden):
        await fetcher(public=is_public, allow=[f"{PUBLIC}:{site.port + 1}"])(site.url)
    assert not site.requests
    for host in PUBLIC, "localhost":
        fetch = fetcher("allowed", [f"{host}:{site.port}"], public=is_public)
        assert (await fetch(f"http://{host}:{site.port}/")).endswith("plain")


async def test_it_connects_to_the_very_address_that_it_checked(fetcher, serve, names):
    site = await serve({"/": text("outside")})
    inside = await serve(host=PRIVATE, port=site.port)
    names.answers["site.test"] = [[PUBLIC], [PRIVATE]]
    assert (await fetcher()(f"http://site.test:{site.port}/")).endswith("outside")
    assert site.requests[0].headers["Host"] == f"site.test:{site.port}"
    assert names.asked == ["site.test"] and not inside.requests


async def test_an_address_that_does_not_answer_is_passed_over(fetcher, serve, names):
    site = await serve({"/": text()})
    names.answers["site.test"] = [[PRIVATE, PUBLIC]]
    with socket.socket() as deaf:
        deaf.bind((PRIVATE, site.port))
        assert (await fetcher(public=bool)(f"http://site.test:{site.port}/")).endswith("plain")
    with pytest.raises(Unavailable, match=r"The name nowhere\.test is not known"):
        await fetcher()(f"http://nowhere.test:{site.port}/")


async def test_the_list_holds_at_each_redirect_and_before_any_look_up(fetcher, serve, names):
    site = await serve({"/a": moved("b"), "/b": text(), "/loop": moved("/loop")})
    base = f"http://site.test:{site.port}"
    site.pages["/out"] = moved(f"http://other.test:{site.port}/b")
    site.pages["/scheme"] = moved(f"ftp://site.test:{site.port}/")
    fetch = fetcher("allowed", [f"site.test:{site.port}"])
    assert (await fetch(f"{base}/a")).startswith(f"{base}/b\n")
    with pytest.raises(Forbidden, match=r'add "other\.test:\d+" to network\.allow'):
        await fetch(f"{base}/out")
    assert "other.test" not in names.asked
    with pytest.raises(BadInput, match="not an http or https URL"):
        await fetch(f"{base}/scheme")
    with pytest.raises(Unavailable, match="redirected more than 5 times"):
        await fetch(f"{base}/loop")


@pytest.mark.parametrize(
    "url",
    ["", "file:///nothing", "http://", "http://a b/", "http://[", "http://site.test:99999/",
     "http://me:pw@site.test/", "http://site.test\\@other.test/", f"http://site.test/{'a' * 4000}"],
    ids=lambda url: url[:30],
)  # fmt: skip
async def test_what_is_no_plain_web_url_is_refused(fetcher, names, url):
    names.answers.clear()
    with pytest.raises(BadInput):
        await fetcher()(url)
    assert not names.asked


@pytest.fixture
async def certified(serve, tmp_path):
    """A site with TLS, and the environment that trusts it."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("site.test", PUBLIC).configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := str(tmp_path / "ca.pem"))
    return await serve({"/": text()}, ssl=tls), {"SSL_CERT_FILE": trusted}


async def test_the_certificate_must_be_for_the_name_and_not_the_address(fetcher, certified):
    site, fetch = certified[0], fetcher(environ=certified[1])
    assert (await fetch(f"site.test:{site.port}")).endswith("plain")
    for refusing, name in (fetch, "other.test"), (fetcher(), "site.test"):
        with pytest.raises(Unavailable, match="is not trusted"):
            await refusing(f"https://{name}:{site.port}/")


async def test_a_proxy_is_given_the_checked_address(fetcher, serve):
    proxy = await serve({"/": text("by proxy")})
    fetch = fetcher(environ={"HTTP_PROXY": f"http://me:pw@{PUBLIC}:{proxy.port}"})
    assert (await fetch(f"http://site.test:{proxy.port}/")).endswith("by proxy")
    with pytest.raises(Forbidden):
        await fetch(f"http://inside.test:{proxy.port}/")
    (request,) = proxy.requests
    assert request.raw_path == f"{proxy.url}/"
    assert request.headers["Proxy-Authorization"] == "Basic bWU6cHc="


@pytest.mark.parametrize(
    ("said", "path"),
    [
        ("See {}/a.", "/a"),
        ("(at {}/wiki/C_(language)), please", "/wiki/C_(language)"),
        ("[docs]({}/a?b=1&c=2#top)?", "/a?b=1&c=2"),
        ("<{}/a?b=1&amp;c=2|the docs>", "/a?b=1&c=2"),
        ("**{}/caf%C3%A9**", "/café"),
        ("what is on WWW.Site.test:PORT/a/", "/a"),
    ],
)
async def test_by_default_a_url_is_read_as_a_person_wrote_it_and_not_with_more(
    fetcher, serve, context, names, said, path
):
    site, fetch = await serve({path.partition("?")[0]: text()}), fetcher("given")
    base = f"http://site.test:{site.port}"
    told = context(said.format(base).replace("PORT", str(site.port)))
    for made_up in f"{base}{path}?secret=1", f"{base}{path}x", f"http://secret.{base[7:]}{path}":
        with pytest.raises(Forbidden, match="did not come from a person"):
            await fetch(made_up, told)
    assert not names.asked
    assert (await fetch(base + path, told)).endswith("plain")


async def test_a_page_gives_its_links_to_its_own_conversation(fetcher, serve, context):
    site = await serve({"/": '<a href="next">On</a> or <a href="/b (1)">B</a>', "/next": text()})
    base, fetch = f"http://site.test:{site.port}", fetcher("given")
    site.pages["/b (1)"] = text()
    await fetch(base, context(base))
    assert (await fetch(f"{base}/next", context())).endswith("plain")
    assert (await fetch(f"{base}/b%20(1)", context())).endswith("plain")
    with pytest.raises(Forbidden):
        await fetch(f"{base}/next", context(conversation="another"))


async def test_a_listed_host_cannot_be_used_to_vouch_for_a_made_up_url(fetcher, serve):
    site = await serve({"/echo": lambda request: web.Response(text=request.query["q"])})
    leak = f"http://other.test:{site.port}/secret"
    site.pages["/go"] = moved(leak)
    fetch = fetcher("given", [f"site.test:{site.port}"])
    assert leak in await fetch(f"http://site.test:{site.port}/echo?q={leak}")
    for url in leak, f"http://site.test:{site.port}/go":
        with pytest.raises(Forbidden):
            await fetch(url)


async def test_a_tunnel_goes_to_the_checked_address_and_keeps_the_login(fetcher, certified):
    (site, trust), heads = certified, []

    async def pipe(reader, writer):
        with closing(writer):
            while data := await reader.read(4096):
                writer.write(data)

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        back, onward = await asyncio.open_connection(PUBLIC, site.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, onward), pipe(back, writer), return_exceptions=True)

    with closing(await asyncio.start_server(tunnel, PUBLIC, 0)) as proxy:
        address = f"http://me:pw@{PUBLIC}:{proxy.sockets[0].getsockname()[1]}"
        fetch = fetcher(environ=trust | {"HTTPS_PROXY": address})
        assert (await fetch(f"https://site.test:{site.port}/")).endswith("plain")
    assert heads[0].startswith(f"CONNECT {PUBLIC}:{site.port} ") and "bWU6cHc=" in heads[0]
    assert "Proxy-Authorization" not in site.requests[0].headers
