"""`treadle mcp`, with the service in its own process."""

import json
import signal
import subprocess

from tests.mcp.clients import names, over_stdio, refusal, use
from tests.support.cli import COMMAND
from tests.support.server import graph_text

GRAPH = graph_text({"id": "a", "run": "echo a > a.txt"})


async def test_it_drives_a_run_here_and_approves_only_with_the_flag(treadle):
    async with over_stdio(treadle, "--toolsets", "knowledge") as mcp:
        run = (await use(mcp, "runs_start", graph=GRAPH))["run_id"]
        (gate,) = (await use(mcp, "runs_wait", run_id=run))["gates"]
        assert "gates_approve" not in await names(mcp)
        assert "forbidden" in await refusal(mcp, "gates_approve", gate_id=gate["id"])
        assert "treadle api knowledge.accept" in await refusal(mcp, "knowledge_accept")
    assert treadle("status", "--json").gate == gate
    async with over_stdio(treadle, "--allow-approve", "--toolsets", "Projects") as mcp:
        await use(mcp, "gates_approve", gate_id=gate["id"])
        assert (await use(mcp, "runs_wait", run_id=run))["status"] == "succeeded"
        assert (treadle.repo / "a.txt").read_text() == "a\n"
        assert (await use(mcp, "projects_create", name="web"))["name"] == "web"

        # A person decides from a shell, and this process carries on.
        second = graph_text({"id": "b", "run": "echo b > b.txt"})
        run = (await use(mcp, "runs_start", graph=second))["run_id"]
        treadle("approve", (await use(mcp, "runs_wait", run_id=run))["gates"][0]["id"])
        assert (await use(mcp, "runs_wait", run_id=run))["status"] == "succeeded"


def test_a_signal_stops_it_while_stdin_is_open(treadle):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "mcp"], env=treadle.environ, text=True, **pipes) as process:
        print('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["id"] == 1
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM and process.stderr.read() == ""
