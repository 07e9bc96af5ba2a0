import asyncio
import fcntl
import tempfile

import pytest
import uvloop

from treadle.contracts.errors import WorkFailed
from treadle.contracts.workspaces import Program


def start(machine, *args, **named):
    return machine.open().start(machine.place(), Program(*args, **named))


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_program_converses_and_its_stderr_is_kept_apart(either, run):
    async def converse():
        script = 'echo "$GREETING" >/dev/stderr; cat; exit 3'
        async with start(either, ("sh", "-c", script), {"GREETING": "a 'b'\n$c"}) as process:
            for line in (b"one\n", b"x" * 300_000 + b"\n"):
                process.stdin.write(line)
                assert await process.stdout.readline() == line
            process.stdin.close()
            assert await process.stdout.read() == b""
            assert await process.wait() == 3
            assert process.complaints() == "a 'b'\n$c\n"

    run(converse())


async def test_a_script_can_have_its_streams_merged(either):
    async with start(either, "echo out $#; echo err >&2", merged=True) as process:
        assert await process.stdout.read() == b"out 0\nerr\n"


async def test_a_missing_program_is_named(either):
    async with start(either, ("no-such-program",)) as process:
        assert await process.wait() == 127
        assert "no-such-program" in process.complaints()


async def test_a_nul_in_an_argument_fails_the_work(either):
    with pytest.raises(WorkFailed, match="null"):
        async with start(either, ("echo", "\0")):
            pass


async def test_leaving_ends_every_descendant(either):
    async with start(either, "flock held sh -c 'echo held; sleep 600' & sleep 600") as process:
        assert await process.stdout.readline() == b"held\n"
        process.stdin.write(b"never read" * 100_000)
    assert await process.wait() == 137
    with open(either.root / "held") as file:
        await asyncio.wait_for(asyncio.to_thread(fcntl.flock, file, fcntl.LOCK_EX), 30)


async def test_extra_folders_are_readable_or_writable(machine):
    tool, state = machine.write("tool/file", "tool\n"), machine.write("state/file", "")
    script = f"cat {tool}; echo saved > {state}; echo changed > {tool}"
    folders = {"readable": (str(tool.parent),), "writable": (str(state.parent),)}
    async with start(machine, script, **folders) as process:
        assert await process.stdout.read() == b"tool\n"
    assert (tool.read_text(), state.read_text()) == ("tool\n", "saved\n")


async def test_a_host_socket_is_served_at_a_port(either):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nhello")
        writer.close()

    with tempfile.TemporaryDirectory() as folder:
        async with (
            await asyncio.start_unix_server(answer, f"{folder}/s"),
            start(
                either,
                ("sh", "-c", 'curl -s "$URL"; echo " $0"', "{port:model}"),
                {"URL": "http://127.0.0.1:{port:model}/"},
                sockets={"model": f"{folder}/s"},
            ) as process,
        ):
            assert await process.stdout.read() == b"hello %d\n" % process.ports["model"]


async def test_a_program_can_have_hosts_of_its_own(machine, serve):
    own, other = serve(), serve()
    script = f"curl -sf {own.address} {other.address}"
    async with start(machine, script, allow_hosts=(own.address,)) as process:
        assert await process.stdout.read() == b"hello\n"
        assert f"denied network access to {other.address}" in process.complaints()
