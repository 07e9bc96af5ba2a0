import os
from pathlib import Path

import pytest

from scripts.azure_stack.sandboxes_remote import git_remote
from tests.support.model_server import by_step, call, say
from tests.support.repos import commit_files, git, make_repo, write_files
from tests.support.service import OPERATOR, graph_of
from treadle.contracts import library_operations as ops
from treadle.contracts.errors import BadInput
from treadle.contracts.library_operations import SkillFile
from treadle.contracts.operations import ANSWER_GATE
from treadle.contracts.selection import GET_SELECTION
from treadle.owners.projects.library.skills import read_skill
from treadle.owners.projects.library.sources import from_folder, from_git
from treadle.platforms.local.git.command import run_git

SKILL = "---\nname: release-notes\ndescription: Writes notes.\n---\n\nRun scripts/go.\n"
BINARY = bytes(range(256)) + b"\r\n\n"


def files(text=SKILL, **more):
    main = SkillFile("SKILL.md", text.encode())
    return main, *(SkillFile(path, content) for path, content in more.items())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SKILL.replace("\n", "\r\n"),
        "\n" + SKILL.replace("---\n", "--- \n"),
        SKILL.replace("name: release-notes", "Name: 'Release-Notes'"),
        SKILL.replace(
            "Writes notes.", ">\n  Writes\n  notes.\nmetadata: {name: x, a: [1]}\nown: 1"
        ),
        SKILL.partition("\n\n")[0],
    ],
)
def test_a_skill_reads_the_same_as_people_write_it(text):
    assert read_skill(files(text))[:2] == ("release-notes", "Writes notes.")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (files("# Notes"), "SKILL.md:1: must start with front matter"),
        (files("---\n---\n"), "name: is required"),
        (files("---\n- a\n---\n"), "description: is required"),
        (files(SKILL.replace("-notes", "--notes")), "SKILL.md:2: name: may hold only"),
        (files(SKILL.replace("release-notes", "a" * 65)), "over 64 characters"),
        (files(SKILL.replace("Writes", "x" * 1024)), "SKILL.md:3: description: is over 1,024"),
        (files(SKILL.replace("Writes", "Use when: writing")), "SKILL.md:3: .*quote text"),
        (files(SKILL.replace("Writes notes.", "[a]")), "must be text"),
        (files(SKILL.replace("description", "name")), "given twice"),
        ([SkillFile("SKILL.md", SKILL.encode("utf-16"))], "not UTF-8"),
        ([SkillFile("one/SKILL.md", b"")], "such as that of one/SKILL.md"),
        (files(**{f"{n}": b"" for n in range(64)}), "at most 64 files"),
        (files(big=b"x" * (2**18 + 1)), "over 256 KiB"),
        (files(**{f"{n}": b"x" * 2**18 for n in range(4)}), "over 1 MiB"),
        (files(a=b"", A=b""), "cannot both be"),
        (files(**{"a": b"", "a/b": b""}), "cannot both be"),
        *(
            (files(**{it: b""}), "cannot be a path")
            for it in ("../a", "/a", "a\\b", "a\n", ".git/x")
        ),
    ],
)
def test_a_bad_skill_is_refused_with_its_cause(given, message):
    with pytest.raises(BadInput, match=message):
        read_skill(given)


def test_a_folder_and_its_commit_give_one_skill_and_neither_may_hold_a_link(tmp_path):
    repo = make_repo(tmp_path, {"s/SKILL.md": SKILL, "s/é a/data": BINARY, "s/empty": ""})
    (repo / "s/empty").chmod(0o755)
    commit = commit_files(repo, {"s/empty": ""})
    write_files(repo, {"s/.DS_Store": "litter"})
    fetched, found = from_git(run_git, str(repo), "main", "./s/")
    assert (read_skill(fetched), found) == (read_skill(from_folder(repo / "s")), commit)
    assert SkillFile("é a/data", BINARY) in fetched and SkillFile("empty", b"", True) in fetched

    commit_files(repo, {"s/link": Path("SKILL.md")})
    for read in lambda: from_folder(repo / "s"), lambda: from_git(run_git, str(repo), "HEAD", "s"):
        with pytest.raises(BadInput, match='"link" is a symbolic link'):
            read()
    assert from_git(run_git, str(repo), commit, "s") == (fetched, commit)
    os.mkfifo(repo / "s/a-pipe")
    with pytest.raises(BadInput, match="not a plain file"):
        from_folder(repo / "s")


async def test_the_server_imports_only_from_where_it_may_and_runs_nothing(rig, repo, tmp_path):
    owner = await rig.person("owner", project := await rig.project())
    commit = commit_files(repo, {"s/SKILL.md": SKILL, ".gitattributes": "* filter=run"})
    for key in "filter.run.smudge", "uploadpack.packObjectsHook", "core.fsmonitor":
        git(repo, "config", key, f"touch {tmp_path}/ran")
    item = await rig.call(owner, ops.IMPORT_SKILL, project, str(repo), folder="s")
    assert (item.name, item.source) == ("release-notes", f"{repo} {commit} s")
    assert item.hash == (await rig.call(owner, ops.UPLOAD_SKILL, project, files())).hash
    assert not (tmp_path / "ran").exists()

    outside = make_repo(tmp_path / "outside", {"SKILL.md": SKILL})
    for arguments, message in [
        ([str(outside)], "not allowed"),
        ([f"file://{outside}"], "Write the URL as"),
        (["https://git.invalid/skills"], "not allowed"),
        ([str(repo), "--depth=2"], "ref: give a branch"),
        ([str(repo), "missing"], "couldn't find remote ref"),
        ([str(repo), "HEAD", "../outside"], "has no folder"),
    ]:
        with pytest.raises(BadInput, match=message):
            await rig.call(owner, ops.IMPORT_SKILL, project, *arguments)


async def test_no_skill_is_imported_from_another_project_s_repository(rig, repo):
    commit_files(repo, {"SKILL.md": SKILL})
    theirs, ours = await rig.project(repository=str(repo)), await rig.project()
    with pytest.raises(BadInput, match="that projects may use"):
        await rig.call(await rig.person("owner", ours), ops.IMPORT_SKILL, ours, str(repo))
    item = await rig.call(await rig.person("owner", theirs), ops.IMPORT_SKILL, theirs, str(repo))
    assert item.name == "release-notes"


async def test_a_run_loads_on_demand_the_skill_that_it_pinned(rig, model):
    project, long = await rig.project(), "".join(f"line é {n}\n" for n in range(9_000))
    script = SkillFile("scripts/go", b'#!/bin/sh\necho went $(wc -c < "${0%/*}/../it\'s")\n', True)
    given = *files(**{"it's": BINARY, "long.md": long.encode()}), script
    pinned = await rig.call(OPERATOR, ops.UPLOAD_SKILL, project, given)
    pages = []

    def read_on(request):
        text, _, offset = request.last_text.partition("\n[There is more. Call again with offset=")
        pages.append(text)
        if not offset:
            return say("Done.")
        return call("load_skill", name="release-notes", file="long.md", offset=offset[:-2])

    steps = by_step(
        call("ask_user", question="Ready?"),
        [call("load_skill", name="release-note"), call("load_skill", name="release-notes")],
        call("exec", command="~/.skills/release-notes/scripts/go; ls -A"),
        call("load_skill", name="release-notes", file="long.md"),
    )
    model.respond = lambda request: (steps if request.replies < 4 else read_on)(request)
    run = await rig.start(OPERATOR, project, graph_of({"id": "a"}))
    (gate,) = (await rig.at_rest(run)).gates
    await rig.call(OPERATOR, ops.UPLOAD_SKILL, project, files(SKILL.replace("Run", "Skip")))
    await rig.call(OPERATOR, ANSWER_GATE, gate.id, "Yes")
    assert (await rig.at_rest(run)).status == "succeeded"

    assert '- release-notes: "Writes notes."' in model.requests[0].system
    assert "scripts/go" not in model.requests[0].system
    _, mistyped, loaded, ran, *_ = model.requests[-1].tool_results
    assert 'Did you mean "release-notes"?' in mistyped
    assert loaded.endswith(SKILL) and "/.skills/release-notes" in loaded
    assert f"went {len(BINARY)}" in ran
    assert ".skills" not in ran
    assert len(pages) > 2 and "".join(pages) == long
    assert (await rig.call(OPERATOR, GET_SELECTION, run)).skills == {"release-notes": pinned.hash}


def test_the_command_line_uploads_a_folder_and_defines_an_agent(treadle):
    write_files(treadle.folder, {"notes/SKILL.md": SKILL, "prompt.md": "\ufeffBe brief.\r\n"})
    treadle("skills", "add", treadle.folder / "notes")
    assert treadle("skills").out == "release-notes  Writes notes.\n"
    flags = "--file", treadle.folder / "prompt.md", "--tools", "read_file, exec"
    treadle("agents", "set", "Writer", *flags, "--skills", "release-notes")
    assert treadle("agents", "show", "writer").out.splitlines() == [
        "name: writer",
        "tools: read_file, exec",
        "skills: release-notes",
        "",
        "Be brief.",
    ]
    checked = treadle("check", treadle.graph({"id": "a", "role": "implementor"}))
    assert 'must have an agent of that name. Did you mean "implementer"?' in checked.err


def test_a_skill_is_fetched_over_http_and_no_refusal_repeats_a_password(tmp_path):
    make_repo(tmp_path / "skills", {"SKILL.md": SKILL})
    with git_remote(tmp_path, "hunter2") as remote:
        url = f"{remote}/skills".replace("://", "://x-access-token:hunter2@")
        assert from_git(run_git, url, "HEAD", "")[0] == [*files()]
        with pytest.raises(BadInput, match="cannot be read") as refusal:
            from_git(run_git, f"{url}-missing", "HEAD", "")
    assert "hunter2" not in str(refusal.value)
