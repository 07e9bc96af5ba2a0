"""Who holds which role, read from the store each time, and what each role and scope allows."""

from collections.abc import Mapping
from typing import Any, get_args

from treadle.contracts.api import LOCAL_PROJECT, Caller, Operation, Permission, Scope
from treadle.contracts.errors import Forbidden
from treadle.contracts.projects import DEFAULT_TENANT, Member, People, Person, Role
from treadle.contracts.records import Record
from treadle.contracts.store import Store
from treadle.owners.projects.documents import (
    Mark,
    Membership,
    Project,
    Tenant,
    is_id,
    project_partition,
    tenant_partition,
)

RANK: Mapping[Role | None, int] = {role: n for n, role in enumerate((None, *get_args(Role)))}
NEEDS: Mapping[Permission, tuple[Role | None, Scope]] = {
    "signed_in": (None, "read"),
    "read": ("viewer", "read"),
    "run": ("contributor", "write"),
    "approve": ("contributor", "approve"),
    "configure": ("owner", "admin"),
    "tenant_admin": ("tenant_admin", "admin"),
    "platform_admin": ("platform_admin", "admin"),
}


class Operator(Record, frozen=True):
    id: str
    name: str = "The operator"
    platform_admin: bool = True
    disabled: bool = False


def require(caller: Caller, role: Role | None, operation: Operation[Any, Any]) -> None:
    least, scope = NEEDS[operation.permission]
    if RANK[role] < RANK[least]:
        held = f", and yours is {role}" if role else ""
        raise Forbidden(f"{operation.name} needs the role {least}{held}. Ask for that role.")
    if caller.operator:
        return
    if scope == "read" and not operation.reads:
        if not caller.scopes - {"read"}:
            raise Forbidden(f"{operation.name} makes a change, and this token can only read.")
    elif scope not in caller.scopes:
        raise Forbidden(f'{operation.name} needs a token with the scope "{scope}".')


class Roles:
    def __init__(self, store: Store, people: People) -> None:
        self._store, self._people = store, people

    async def named(self, id_or_email: str) -> Person:
        return await self._people.find_principal(id_or_email)

    async def member(self, principal: str, role: Role) -> Member:
        person = await self._people.principal(principal)
        return Member(principal, person.name if person else principal, role)

    async def acting(self, caller: Caller) -> Person | None:
        """None if they are gone, or disabled."""
        if caller.operator:
            return Operator(caller.principal)
        person = await self._people.principal(caller.principal)
        return person if person and not person.disabled else None

    async def project(self, project: str) -> Project | None:
        if project == LOCAL_PROJECT:
            return Project("This machine's command line", None)
        if not is_id(project):
            return None
        stored = await self._store.get(project_partition(project), "head", Project)
        return stored.value if stored else None

    async def tenant(self, tenant: str) -> Tenant | None:
        if tenant == DEFAULT_TENANT:
            return Tenant("Default")
        if not is_id(tenant):
            return None
        stored = await self._store.get(tenant_partition(tenant), "head", Tenant)
        return stored.value if stored else None

    async def in_tenant(self, person: Person, tenant: str) -> Role | None:
        """Of a tenant that exists."""
        if person.platform_admin:
            return "platform_admin"
        admin = await self._store.get(tenant_partition(tenant), f"admin:{person.id}", Mark)
        return "tenant_admin" if admin else None

    async def in_project(
        self, person: Person, project: str, enough: Role | None = "tenant_admin"
    ) -> Role | None:
        """Of a project that exists. The search for a higher role ends at one that is `enough`."""
        if person.platform_admin:
            return "platform_admin"
        stored = await self._store.get(
            project_partition(project), f"member:{person.id}", Membership
        )
        role = stored.value.role if stored else None
        if role and RANK[role] >= RANK[enough]:
            return role
        head = await self.project(project)
        if head and head.tenant:
            return await self.in_tenant(person, head.tenant) or role
        return role

    async def of(self, caller: Caller, project: str) -> Role | None:
        person = await self.acting(caller)
        return await self.in_project(person, project) if person else None

    async def may_run(self, principal: str, project: str) -> bool:
        person, least = await self.acting(Caller(principal)), NEEDS["run"][0]
        role = await self.in_project(person, project, least) if person else None
        return RANK[role] >= RANK[least]

    async def may_approve(self, principal: str, project: str) -> bool:
        """Runs go on in an archived project, but none of its gates can be decided."""
        head = await self.project(project)
        return bool(head and not head.archived) and await self.may_run(principal, project)
