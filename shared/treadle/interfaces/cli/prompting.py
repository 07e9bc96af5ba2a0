"""Asks the person at the terminal about a gate, while the agents go on working."""

import asyncio
import os
import select
import sys
import termios

from treadle.contracts import operations as ops
from treadle.contracts.errors import BadInput, Conflict
from treadle.contracts.gate_text import gate_report
from treadle.contracts.runs import Gate
from treadle.interfaces.cli.connection import Connection
from treadle.interfaces.cli.output import tell

POLL_SECONDS = 0.03
PROPOSALS = "outcome", "workflow", "plan"
SCOPES = {"r": "run", "t": "tool", "a": "always"}
CHOICES = {
    "merge": "[y] approve  [d] diff  [c] ask for a change  [n] reject  [Enter] later: ",
    "checkout": "[y] try again  [Enter] later: ",
    "budget": "[y] raise it  [a number] new total  [n] cancel the run  [Enter] later: ",
    "tool": "Allow: [y] once  [r] for the run  [t] any call of this tool  [a] always  "
    "[c] deny, with a reason  [n] deny  [Enter] later: ",
    "paused": "[y] go on  [c] give a new instruction  [n] end it  [Enter] later: ",
    "question": "Your answer, or Enter for later: ",
    **dict.fromkeys(PROPOSALS, "[y] confirm  [e] edit  [c] comment  [n] reject  [Enter] later: "),
    "scope": "[y] allow  [d] diff  [c] ask for a change  [n] reject  [Enter] later: ",
    "review": "[y] approve  [d] diff  [c] ask for a change  [n] reject  [Enter] later: ",
}


async def ask(connection: Connection, run: str, gate: Gate) -> None:
    # Keys pressed before the question was shown are no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    tell(f"\n{gate_report(gate)}")
    while reply := await read_line(CHOICES[gate.kind]):
        try:
            if await _act(connection, run, gate, reply):
                return
        except BadInput as error:
            tell(str(error))
        except Conflict as error:
            tell(str(error))
            return


async def _act(connection: Connection, run: str, gate: Gate, reply: str) -> bool:
    """True once the gate is decided."""
    match gate.kind, reply.lower():
        case "question", _:
            await connection.call(ops.ANSWER_GATE, gate_id=gate.id, text=reply)
        case _, "y" | "yes":
            await connection.call(ops.APPROVE_GATE, gate_id=gate.id)
        case kind, "n" | "no" if kind != "checkout":
            await connection.call(ops.REJECT_GATE, gate_id=gate.id)
        case "budget", _:
            await connection.call(ops.ANSWER_GATE, gate_id=gate.id, text=reply)
        case kind, "e" if kind in PROPOSALS:
            from treadle.interfaces.cli.asking import in_editor

            return await in_editor(connection, gate.id)
        case "tool", key if key in SCOPES:
            from treadle.contracts.sessions import GRANT

            await connection.call(GRANT, gate_id=gate.id, scope=SCOPES[key])
        case "checkout", _:
            return False
        case _, "c" if message := await read_line("What should change? "):
            await connection.call(ops.REJECT_GATE, gate_id=gate.id, message=message)
        case "merge" | "scope" | "review", "d":
            for patch in (await connection.call(ops.DIFF_RUN, run_id=run)).patches:
                if gate.workstream in (None, patch.workstream):
                    tell(patch.diff)
            return False
        case _:
            return False
    return True


async def read_line(prompt: str) -> str:
    """Empty at the end of input. Pasted lines count as one reply, so none reaches the shell."""
    tell(prompt, end="")
    # Not the loop's reader: that would make the terminal non-blocking, for our output too.
    while not _line_ready():
        await asyncio.sleep(POLL_SECONDS)
    typed = b""
    while _line_ready() and (line := os.read(sys.stdin.fileno(), 65_536)):
        typed += line
        if not _line_ready():
            await asyncio.sleep(POLL_SECONDS)
    return typed.decode(errors="replace").strip()


def _line_ready() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0])
