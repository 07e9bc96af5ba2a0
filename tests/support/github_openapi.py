"""The few operations that we use, cut once from GitHub's published OpenAPI description."""

import hashlib
import json
import os
import re
from functools import cache, cached_property
from pathlib import Path

from jsonschema import Draft4Validator

FOLDER = Path(__file__).parents[2] / "scripts/github_openapi"
PUBLISHED = FOLDER / "node_modules/@octokit/openapi/generated"
USED = """
    actions/download-job-logs-for-workflow-run apps/create-installation-access-token
    apps/get-repo-installation checks/get checks/list-annotations checks/list-for-ref
    issues/list-comments issues/list-events issues/list-for-repo pulls/create pulls/get pulls/list
    pulls/list-review-comments pulls/list-reviews pulls/merge pulls/update repos/get
    repos/get-collaborator-permission-level repos/get-combined-status-for-ref
""".split()  # noqa: SIM905
PROSE = ("description", "example", "title", "externalDocs")


@cache
def operations(site="api.github.com"):
    """By id. The cut lives in node_modules, so a new version of the package replaces it."""
    assert PUBLISHED.exists(), f"Run scripts/test, or `npm ci` in {FOLDER}."
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    if not (path := FOLDER / f"node_modules/.cut-{site}-{recipe}.json").exists():
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(_cut(json.loads((PUBLISHED / f"{site}.json").read_bytes()))))
        draft.replace(path)
    return {id: Operation(id, **parts) for id, parts in json.loads(path.read_bytes()).items()}


def _cut(document):
    def inline(node, names=False):
        """As plain JSON Schema. `names` is true of a map whose keys are fields."""
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node and not names:
            _, _, kind, name = node["$ref"].split("/")
            return inline(document["components"][kind][name])
        made = {
            key: value if key == "value" and not names else inline(value, key == "properties")
            for key, value in node.items()
            if names or key not in PROSE
        }
        if not names and made.pop("nullable", False):
            return {"anyOf": [made, {"type": "null"}]}
        return made

    return {
        it["operationId"]: {"method": method.upper(), "path": path, "spec": inline(it)}
        for path, methods in document["paths"].items()
        for method, it in methods.items()
        if it.get("operationId") in USED
    }


class Operation:
    def __init__(self, id, method, path, spec):
        self.id, self.method, self.spec = id, method, spec
        self.pattern = re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path))

    def content(self, status):
        return self.spec["responses"][str(status)].get("content", {}).get("application/json", {})

    @cached_property
    def success(self):
        return next(int(status) for status in self.spec["responses"])

    def check_request(self, query, body):
        known = {it["name"]: it["schema"] for it in self.spec["parameters"] if it["in"] == "query"}
        for name, value in query.items():
            assert name in known, f"{self.id} has no parameter {name}"
            _validate(int(value) if known[name]["type"] == "integer" else value, known[name])
        if body is not None:
            schema = self.spec["requestBody"]["content"]["application/json"]["schema"]
            _validate(body, schema)
            filled(schema, body)  # for its check of names

    def reply(self, status, given):
        """`given`, with the least that the description asks for besides. It must then be valid."""
        if not (schema := self.content(status).get("schema")):
            return given
        _validate(whole := filled(schema, given), schema)
        return whole


def _validate(value, schema):
    Draft4Validator(schema).validate(value)


def fields_of(schema):
    """Of an object, through any alternatives."""
    found = dict(schema.get("properties", {}))
    for branch in branches_of(schema):
        found = fields_of(branch) | found
    return found


def branches_of(schema):
    return [it for key in ("anyOf", "oneOf", "allOf") for it in schema.get(key, ())]


def filled(schema, given=...):
    if given is None:
        return None
    if "allOf" in schema:
        required = [name for it in schema["allOf"] for name in _plain(it).get("required", ())]
        schema = {"type": "object", "properties": fields_of(schema), "required": required}
    elif (branches := branches_of(schema)) and "type" not in schema:
        if given is ...:
            return None if {"type": "null"} in branches else filled(branches[0])
        named = set(given) if isinstance(given, dict) else set()
        return filled(next(it for it in branches if named <= set(fields_of(it))), given)
    if schema.get("type") == "array":
        return [filled(schema["items"], item) for item in (() if given is ... else given)]
    if schema.get("type") == "object":
        given, fields = {} if given is ... else given, fields_of(schema)
        assert set(given) <= set(fields), f"the description lacks {set(given) - set(fields)}"
        names = dict.fromkeys((*schema.get("required", ()), *given))
        return {name: filled(fields.get(name, {}), given.get(name, ...)) for name in names}
    if given is not ...:
        return given
    blank = {"integer": 1, "number": 1, "boolean": False}.get(schema.get("type"), "")
    return schema.get("enum", [blank])[0]


def _plain(schema):
    return schema["anyOf"][0] if "anyOf" in schema else schema
