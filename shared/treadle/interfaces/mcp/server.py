"""One caller's MCP server, over any transport."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import msgspec
from mcp import types
from mcp.server.lowlevel import Server

from treadle.contracts import operations as ops
from treadle.contracts.api import LOCAL_PROJECT
from treadle.contracts.errors import Forbidden, NotFound
from treadle.contracts.records import changed
from treadle.contracts.text import did_you_mean
from treadle.interfaces.client.table import (
    AnyOperation,
    Call,
    is_in_project,
    only_project,
    request_of,
)
from treadle.interfaces.mcp import tools
from treadle.interfaces.mcp.bounds import MOST_RESULT_BYTES, fits, shortened
from treadle.interfaces.problems import bad_field, problem_of

VERSION = version("treadle")
LOOK_SECONDS = 0.05, 2.0  # the first pause of runs_wait, and its longest
CUT_NOTE = (
    f"This result is incomplete: it was over {MOST_RESULT_BYTES:,} bytes, so the middles of long "
    "texts and lists are left out. Do not approve on the strength of it. "
    "For all of it, your user can run: treadle api {}"
)


@dataclass(frozen=True)
class Tools:
    call: Call  # as the caller
    operations: Iterable[AnyOperation]
    toolsets: frozenset[str]
    may_approve: bool
    project: str | None = None  # default: the caller's only one
    repository: str | None = None  # for a run in the project `local`

    def server(self) -> Server[Any]:
        return Server(
            "treadle",
            version=VERSION,
            title="Treadle",
            instructions=tools.INSTRUCTIONS,
            on_list_tools=self._list,
            on_call_tool=self._use,
        )

    def _by_name(self) -> dict[str, AnyOperation]:
        known = *self.operations, tools.WAIT_FOR_RUN
        return {tools.tool_name(it): it for it in known if it.toolset and not it.secret_answer}

    def _refusal(self, operation: AnyOperation) -> str | None:
        if operation.toolset not in self.toolsets:
            return f'It is in the tool set "{operation.toolset}", which your user can turn on.'
        if operation.permission != "approve" or self.may_approve:
            return None
        if not operation.name.startswith("gates."):
            return f"That is your user's to decide. They can run: treadle api {operation.name}"
        return (
            "You are not allowed to decide gates. Show your user the gate: they can decide it "
            "with `treadle approve GATE`, `reject` or `answer`."
        )

    async def _list(self, *_: object) -> types.ListToolsResult:
        offered = [it for _, it in sorted(self._by_name().items()) if not self._refusal(it)]
        return types.ListToolsResult(tools=[*map(tools.tool_of, offered)])

    async def _use(self, _: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            operation = self._find(asked.name)
            request = await self._request(operation, asked.arguments or {})
            answer, notes = msgspec.to_builtins(await self._answer(operation, request)), []
            if not fits(answer):
                answer = await asyncio.to_thread(shortened, answer)
                read = ops.GET_RUN if operation is tools.WAIT_FOR_RUN else operation
                notes = [CUT_NOTE.format(read.name)] if read.reads else []
        except Exception as error:
            problem = problem_of(error)
            wait = f" Wait {problem.retry_after:.0f} s first." if problem.retry_after else ""
            text = f"{problem.code}: {problem.detail}{wait}"
            return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
        texts = msgspec.json.encode(answer).decode(), *notes
        return types.CallToolResult(
            content=[types.TextContent(text=text) for text in texts], structured_content=answer
        )

    def _find(self, name: str) -> AnyOperation:
        known = self._by_name()
        if name not in known:
            offered = (name for name, it in known.items() if not self._refusal(it))
            raise NotFound(f'There is no tool "{name[:100]}".{did_you_mean(name[:100], offered)}')
        if refusal := self._refusal(known[name]):
            raise Forbidden(f"{name} is not on offer. {refusal}")
        return known[name]

    async def _request(self, operation: AnyOperation, given: dict[str, Any]) -> Any:
        for name in tools.COMMAND_LINE_ONLY:
            if given.get(name):
                raise bad_field(name, "is only for a person at the command line. Leave it out.")
        # Models often send null for what they mean to leave out.
        optional = {it.name for it in msgspec.structs.fields(operation.input) if not it.required}
        fields = {k: v for k, v in given.items() if v is not None or k not in optional}
        if is_in_project(operation) and fields.get("project_id") is None:
            fields["project_id"] = self.project or await only_project(self.call, "Give project_id:")
        if issubclass(operation.input, ops.RunOptions) and fields["project_id"] == LOCAL_PROJECT:
            fields.setdefault("repo", self.repository)
        return request_of(operation, fields)

    async def _answer(self, operation: AnyOperation, request: Any) -> Any:
        if operation is tools.WAIT_FOR_RUN:
            return await self._wait(request)
        answer = await self.call(operation, request)
        # A shorter page loses nothing: its cursor leads to the rest.
        while operation.reads and getattr(request, "limit", 1) > 1 and not fits(answer):
            request = changed(request, limit=request.limit // 2)
            answer = await self.call(operation, request)
        return answer

    async def _wait(self, request: tools.WaitForRun) -> Any:
        clock, (pause, longest) = asyncio.get_running_loop().time, LOOK_SECONDS
        end = clock() + request.seconds
        while True:
            view = await self.call(ops.GET_RUN, ops.RunRef(request.run_id))
            if view.status != "running" or clock() >= end:
                return view
            await asyncio.sleep(min(pause := min(pause * 1.5, longest), end - clock()))
