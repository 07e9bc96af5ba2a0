"""What a library gives one run."""

import asyncio
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from treadle.contracts.library import Outfit, Provisions
from treadle.contracts.library_operations import ItemKind, Kit, McpServer, NamedAgent
from treadle.contracts.records import changed
from treadle.contracts.store import Blobs, Store
from treadle.owners.projects.library import rules
from treadle.owners.projects.library.documents import content_of, read_contents

T = TypeVar("T")


async def pin_library(
    store: Store, blobs: Blobs, project: str, allow_hosts: Sequence[str], *, hosts_mcp: bool
) -> tuple[Provisions, list[str]]:
    """With a note on each MCP server that is left out."""
    contents, _ = await read_contents(store, project)

    async def load(kind: ItemKind, shape: type[T]) -> dict[str, T]:
        items = contents.of(kind)
        loaded = await asyncio.gather(*(content_of(blobs, it, shape) for it in items.values()))
        return dict(zip(items, loaded, strict=True))

    skills, servers, left_out = contents.of("skill"), {}, {}
    for name, server in (await load("mcp_server", McpServer)).items():
        if hosts_mcp and (found := rules.reachable(server, allow_hosts)):
            servers[name] = found
        else:
            beyond = f"{rules.host_of(server)} is not among the hosts that this run may reach."
            why = beyond if hosts_mcp else rules.NO_MCP
            left_out[name] = f'The MCP server "{name}" is left out. {why}'

    async def outfit(name: str, agent: NamedAgent) -> Outfit:
        faults = [lack for _, lack in rules.lacking(agent, contents)]
        faults += [left_out[it] for it in agent.mcp_servers or () if it in left_out]
        if faults:
            return Outfit(unfit=f'the agent "{name}" cannot be used. {faults[0]}')
        own_skills, own_servers = _chosen(skills, agent.skills), _chosen(servers, agent.mcp_servers)
        extensions = None
        if own_skills or own_servers:
            kit = Kit(project, {n: it.description for n, it in own_skills.items()}, own_servers)
            hashes = [it.hash for it in own_skills.values()]
            extensions = " ".join((await blobs.put(msgspec.json.encode(kit)), *hashes))
        asks = [f"{n}__*" for n, it in own_servers.items() if it.server.approval == "ask"]
        shared = msgspec.convert(agent, Outfit, from_attributes=True)
        return changed(shared, ask_before=(*agent.ask_before, *asks), extensions=extensions)

    agents = await load("agent", NamedAgent)
    provisions = Provisions(
        plain=await outfit("", NamedAgent()),
        agents={name: await outfit(name, agent) for name, agent in agents.items()},
        workflows=await load("workflow", str),
        skills={name: item.hash for name, item in skills.items()},
        mcp_servers={name: it.server.url for name, it in servers.items()},
    )
    return provisions, [*left_out.values()]


def _chosen(offered: dict[str, T], names: Sequence[str] | None) -> dict[str, T]:
    return {name: it for name, it in offered.items() if names is None or name in names}
