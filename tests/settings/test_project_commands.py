import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.contracts.graph import Limits
from treadle.contracts.settings import RepositorySettings
from treadle.platforms.local.project_commands import as_toml, propose
from treadle.platforms.local.settings import load_repository_settings

PYTEST = ".venv/bin/python -m pytest"
PIP = "python3 -m venv .venv && .venv/bin/python -m pip install"
POETRY = "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-interaction"
TESTS = {"tests/unit/test_a.py": ""}
EXTRAS = "[project.optional-dependencies]\ntest = ['pytest']\ngpu = ['torch']"
GROUPS = "[dependency-groups]\ndev = ['pytest>=8', {include-group = 'x'}]\nx = ['ruff']\n"
NODE = {"package.json": '\ufeff{"scripts": {"test": "node --test"}}'}

PROJECTS = {
    "nothing": ({}, None, None),
    "uv": ({"uv.lock": "", "pyproject.toml": GROUPS} | TESTS, "uv sync", PYTEST),
    "uv with extras": (
        {"pyproject.toml": EXTRAS + "\n[tool.uv]"} | TESTS,
        "uv sync --extra test",
        PYTEST,
    ),
    "uv without pytest": (
        {"uv.lock": ""} | TESTS,
        "uv sync && uv pip install pytest",
        PYTEST,
    ),
    "poetry": (
        {"pyproject.toml": "[tool.poetry.group.test]\noptional = true\ndependencies.pytest = '*'"}
        | TESTS,
        f"{POETRY} --with test",
        PYTEST,
    ),
    "requirements": (
        {"requirements.txt": "", "requirements-dev.txt": "", "test_a.py": ""},
        f"{PIP} -r requirements.txt -r requirements-dev.txt pytest",
        PYTEST,
    ),
    "pyproject": (
        {"pyproject.toml": f"{GROUPS}{EXTRAS}"} | TESTS,
        f"{PIP} -e '.[test]' 'pytest>=8' ruff pytest",
        PYTEST,
    ),
    "only tests": (TESTS, f"{PIP} pytest", PYTEST),
    "no tests": ({"setup.py": ""}, f"{PIP} -e .", None),
    "only a linter's settings": ({"pyproject.toml": "[tool.ruff]"}, None, None),
    "npm": (NODE | {"package-lock.json": ""}, "npm ci", "npm test"),
    "npm's placeholder": (
        {"package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\" && exit 1"}}'},
        "npm install --no-package-lock",
        None,
    ),
    "pnpm": (NODE | {"pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile", "pnpm test"),
    "yarn 1": (NODE | {"yarn.lock": ""}, "yarn install --frozen-lockfile", "yarn test"),
    "yarn 4": (
        NODE | {"yarn.lock": "", ".yarnrc.yml": ""},
        "yarn install --immutable",
        "yarn test",
    ),
    "cargo": ({"Cargo.toml": "[workspace]"}, "cargo fetch", "cargo test --offline --workspace"),
    "go and npm": (
        NODE | {"package-lock.json": "", "go.mod": "", "Makefile": "test:"},
        "npm ci && go mod download",
        "npm test && go test ./...",
    ),
    "make": ({"Makefile": "test := 1\r\nall check: a\r\n"}, None, "make check"),
    "broken files": (
        {"package.json": "[" * 9000, "pyproject.toml": "project = [", "package-lock.json": ""},
        "npm ci",
        None,
    ),
}


@pytest.mark.parametrize("name", PROJECTS)
def test_proposals(tmp_path, name):
    files, setup, check = PROJECTS[name]
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(text.encode())
    assert propose(tmp_path) == RepositorySettings(setup=setup, completion_gate=check)


TEXTS = st.none() | st.text(st.characters(exclude_characters="\0", codec="utf-8")).filter(str.strip)
LIMITS = st.sampled_from([Limits(), Limits(tokens=10**12, cost_usd=1e-7, turn_minutes=2.5)])


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(written=st.builds(RepositorySettings, TEXTS, st.none(), TEXTS, TEXTS, LIMITS))
def test_what_is_written_reads_back(tmp_path_factory, written):
    folder = tmp_path_factory.mktemp("repository")
    (folder / "treadle.toml").write_bytes(as_toml(written).encode())
    assert load_repository_settings(folder) == written
