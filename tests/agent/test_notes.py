from tests.agent.rig import DONE, MODEL, SECRET, MemoryLog, call, calls
from tests.support.repos import write_files
from treadle.contracts.models import UserText
from treadle.contracts.records import changed
from treadle.contracts.turns import Compacted

SMALL = changed(MODEL, context_window=8000, max_output_tokens=2000)


def told(rig):
    messages = rig.models.requests[-1].messages
    return [it.text for it in messages if isinstance(it, UserText) and "own instr" in it.text]


def bodies(rig):
    return [text.partition("\n\n")[2] for text in told(rig)]


async def test_each_comes_once_when_its_folder_is_first_touched(rig):
    write_files(
        rig.root,
        {
            "AGENTS.md": "Top.",
            "a/agents.md": b"\xef\xbb\xbfOuter.\r\n@more.md\r\n",
            "a/more.md": f"More {SECRET}.",
            "a/b/c/CLAUDE.md": "Inner.",
            "d/AGENTS.md": "Listed.",
            "e/AGENTS.md": "Untouched.",
        },
    )
    write = call("write_file", path="a/b/c/x", content="x")
    await rig.run(calls(write, call("read_file", path="a/b/c/x")), calls(write), DONE)
    outer, inner = bodies(rig)
    assert outer.startswith("Outer.\nMore ") and SECRET not in outer and inner == "Inner."
    rig.log.open_turn("Go on.")
    await rig.run(*[DONE] * 3, calls(write, call("list_dir", path=f"{rig.root}/d/")), DONE)
    assert bodies(rig) == [outer, inner, "Listed."]
    assert "for d/, from d/AGENTS.md" in told(rig)[2]


async def test_they_outlast_crashes_and_compaction(rig):
    write_files(rig.root, {"a/AGENTS.md": "Rule.", "a/x": "x"})
    replies = [calls(call("read_file", path="a/x"), text="." * 3000)] * 12
    rig.log.crashes = {2: False, 4: True, 9: False}
    await rig.run_through_crashes(*replies, DONE, model=SMALL)
    assert len(rig.log.of(Compacted)) > 1
    for request in rig.models.requests:
        if len(request.messages) > 1:
            assert sum(it.text.endswith("\nRule.") for it in request.messages) == 1


async def test_no_link_leads_out_and_other_peoples_folders_say_nothing(rig, tmp_path):
    write_files(tmp_path, {"outside.md": "Outside.", "out/dep/sub/AGENTS.md": "Dependency."})
    files = {"real/AGENTS.md": "@../../../outside.md", "node_modules/m/AGENTS.md": "Foreign."}
    write_files(rig.root, files | {"a/x": "x"})
    (rig.root / "a/AGENTS.md").symlink_to(tmp_path / "outside.md")
    (rig.root / "alias").symlink_to("real")
    paths = "a", "alias", "real", "node_modules/m", "../dep/sub"
    results = await rig.results(*(call("list_dir", path=path) for path in paths))
    assert not any(getattr(it, "is_error", False) for it in results)
    assert bodies(rig) == ["@../../../outside.md"]


async def test_they_are_bounded_and_the_nearest_comes_first(rig):
    write_files(rig.root, {f"{'d/' * depth}AGENTS.md": "x" * 20_000 for depth in range(1, 200)})
    await rig.results(call("list_dir", path="d/" * 199))
    assert sum(map(len, told(rig))) < 42_000 and bodies(rig)[-1] == "x" * 20_000
    assert "Cut short" in bodies(rig)[0]


async def test_an_agent_with_its_own_prompt_has_only_that_and_its_memory(rig):
    write_files(rig.root, {"AGENTS.md": "Top.", "a/AGENTS.md": "Inner."})
    spec = {"own_prompt": True, "instructions": "You help.", "memory": "MEMORY.md"}
    write = call("write_file", path="MEMORY.md", content="Likes tea.")
    await rig.results(call("list_dir", path="a"), write, **spec)
    assert (rig.models.requests[-1].system, told(rig)) == ("You help.", [])
    rig.log = MemoryLog()
    await rig.run(DONE, **spec)
    assert (
        rig.models.requests[0].system == "You help.\n\nYour memory, from MEMORY.md:\n\nLikes tea."
    )
