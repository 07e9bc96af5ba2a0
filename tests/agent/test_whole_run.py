"""The real command and store, with each of the agent's larger features."""

from tests.agent.test_pictures import png
from tests.support.model_server import by_step, call
from tests.support.repos import write_files

LARGE = png(padding=3_700_000)  # over the store's limits for a document and for a message


def test_effort_by_each_level_and_a_large_picture_over_responses(treadle):
    out = treadle.folder / "out"
    write_files(out, {"own/docs/a.png": LARGE, "own/docs/AGENTS.md": "Mind the docs."})
    treadle.settings(
        'reasoning_effort = "minimal"\n[models."openai:test-model"]\napi = "responses"'
    )
    treadle.model.respond = by_step(call("read_file", path="docs/a.png").but(thinking="Hm."), "Ok.")
    own = {"id": "own", "description": "Look.", "primary_agent": {"reasoning_effort": "high"}}

    def efforts(folder, *flags, **keys):
        treadle.model.requests.clear()
        plain = {"id": "plain", "description": "Look.", "dependencies": ["own"]}
        treadle.run(own, plain, flags=("--out", folder, *flags), expect=0, **keys)
        return [it.body["reasoning"]["effort"] for it in treadle.model.requests[::2]]

    assert efforts(out) == ["high", "minimal"]
    seen = treadle.model.requests[1]
    assert seen.images == [LARGE] and seen.last_text.endswith("Mind the docs.")
    assert efforts(out / "2", reasoning_effort="none") == ["high", "none"]
    assert efforts(out / "3", "--reasoning-effort", "LOW", reasoning_effort="none") == ["low"] * 2
