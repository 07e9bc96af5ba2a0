import struct
import zlib
from base64 import b64decode

import pytest

from tests.agent.rig import DONE, MODEL, Script, call, calls
from tests.support import model_server as server
from treadle.agent.models.catalogue import ModelCatalogue
from treadle.contracts.errors import ContextOverflow
from treadle.contracts.models import images_in
from treadle.contracts.records import changed
from treadle.contracts.settings import ModelFacts
from treadle.contracts.turns import Completed, Replied

GIF = b64decode("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==")
WEBP = b64decode("UklGRhoAAABXRUJQVlA4TA0AAAAvAAAAEAcQERGIiP4HAA==")
JPEG = bytes.fromhex("ffd8ffe000104a46494600010100000100010000ffc0000b080001000101011100ffd9")
READ = server.call("read_file", path="a.png")


def png(width=3, height=2, padding=0):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    checked = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    return b"\x89PNG\r\n\x1a\n" + checked + bytes(padding)


async def over_http(rig, tmp_path, wire, respond):
    facts = {"openai:test": ModelFacts(api="responses")} if wire == "responses" else {}
    model = changed(MODEL, provider="anthropic" if wire == "anthropic" else "openai")
    (rig.root / "a.png").write_bytes(png())
    with server.ModelServer(respond) as http:
        models = ModelCatalogue(http.environ, facts, tmp_path / "cache")
        rig.log.crashes = {2: True}
        outcome = await rig.run_through_crashes(models=models, model=model)
        await models.close()
    assert (outcome, http.refused) == (Completed("Done."), [])
    return http.requests


@pytest.mark.parametrize("wire", ["openai", "responses", "anthropic"])
async def test_a_picture_reaches_the_model_and_stays_after_a_crash(rig, tmp_path, wire):
    respond = server.by_step(READ + server.call("list_dir"), server.call("list_dir"), "Done.")
    requests = await over_http(rig, tmp_path, wire, respond)
    assert [it.images for it in requests] == [[], [png()], [png()]]
    assert requests[1].last_results == ["a.png is a picture of 3 by 2 pixels.", "a.png"]


@pytest.mark.parametrize(
    ("wire", "status", "complaint"),
    [
        ("openai", 400, "unknown variant `image_url`, expected `text`"),
        ("openai", 404, "No endpoints found that support image input"),
        ("openai", 500, "image input is not supported - hint: provide the mmproj"),
        ("responses", 413, "Request Entity Too Large"),
        ("anthropic", 400, "Could not process image"),
    ],
)
async def test_a_refused_picture_is_a_tool_error_for_good(rig, tmp_path, wire, status, complaint):
    usual = server.by_step(READ, server.call("list_dir"), "Done.")
    requests = await over_http(
        rig, tmp_path, wire, lambda it: server.error(status, complaint) if it.images else usual(it)
    )
    assert [len(it.images) for it in requests] == [0, 1, 0, 0]
    told = requests[2].tool_results[0]
    assert "cannot be shown" in told and complaint in told and requests[3].tool_results[0] == told


async def test_a_picture_is_known_by_its_content(rig):
    for kind, data in {"png": png(), "gif": GIF, "webp": WEBP, "jpeg": JPEG}.items():
        (rig.root / "shot.txt").write_bytes(data)
        (result,) = await rig.results(call("read_file", path="shot.txt"))
        assert (result.image.media_type, result.image.data) == (f"image/{kind}", data)
    (rig.root / "a.gif").write_text("GIF89a is a format.")
    assert await rig.says("read_file", path="a.gif") == "GIF89a is a format."


async def test_pictures_that_cannot_be_shown(rig):
    for data, model, why in [
        (png(padding=3_750_000), MODEL, "over 3,750,000 bytes"),
        (png(8001, 1), MODEL, "a side can be 8,000"),
        (png()[:14], MODEL, "damaged"),
        (png(), changed(MODEL, images=False), "takes none"),
        (png(4000, 4000), changed(MODEL, context_window=8000), "context window"),
    ]:
        (rig.root / "a").write_bytes(data)
        (result,) = await rig.results(call("read_file", path="a"), model=model)
        assert result.is_error and why in result.text and not result.image


@pytest.mark.parametrize(("padding", "kept", "refused"), [(0, 8, 0), (3_700_000, 2, 2)])
async def test_a_request_and_a_turn_hold_only_so_many(rig, padding, kept, refused):
    (rig.root / "a").write_bytes(png(padding=padding))
    results = await rig.results(*[call("read_file", path="a")] * 15)
    assert len(images_in(results)) == kept and sum(it.is_error for it in results) == refused
    assert "Read it again" in results[0].text


async def test_a_picture_counts_by_its_area_and_goes_when_nothing_else_can(rig):
    def refuse(request):
        if len(images_in(request.messages)) > 1:
            raise ContextOverflow("too long")

    (rig.root / "a").write_bytes(png(1500, 1000, padding=500_000))
    script = Script(calls(*[call("read_file", path="a")] * 2), DONE, before=refuse)
    assert await rig.run(models=script) == Completed("Done.")
    before, after = (step.reply.tokens.input for step in rig.log.of(Replied))
    assert 2000 < after - before < 2300 and script.requests[-1].messages[-1].image
