"""The harnesses that need no set-up but installing, and how the settings change or add to them."""

from collections.abc import Mapping

from treadle.contracts.errors import BadInput
from treadle.contracts.harnesses import HarnessChoice, HarnessSettings
from treadle.contracts.records import changed
from treadle.contracts.text import clip, did_you_mean

# A variable or a file that holds one of these is left out with a subscription.
PROXY_MARKS = "{url}", "{token}"

_COPILOT = {
    "COPILOT_HOME": "{state}",
    "COPILOT_AUTO_UPDATE": "false",
    "COPILOT_DISABLE_KEYTAR": "1",
    "COPILOT_GITHUB_TELEMETRY_DISABLED": "true",
    "COPILOT_OFFLINE": "{proxied}",
    "COPILOT_MODEL": "{model}",
    "COPILOT_PROVIDER_BASE_URL": "{url}/v1",
    "COPILOT_PROVIDER_API_KEY": "{token}",
    "COPILOT_PROVIDER_MAX_PROMPT_TOKENS": "{context_window}",
}
_COPILOT_HOSTS = "api.github.com", "*.githubcopilot.com"

PRESETS = {
    harness.name: harness
    for harness in (
        HarnessChoice(
            "copilot",
            ("copilot-runtime",),
            protocol="copilot",
            env=_COPILOT,
            keep=("session-state/*",),
            login="COPILOT_GITHUB_TOKEN",
            allow_hosts=_COPILOT_HOSTS,
            install="python -m copilot download-runtime",
        ),
        HarnessChoice(
            "copilot_cli",
            ("copilot", "--acp"),
            env=_COPILOT,
            keep=("session-state/*",),
            login="COPILOT_GITHUB_TOKEN",
            allow_hosts=_COPILOT_HOSTS,
            install="npm install --global @github/copilot",
        ),
        HarnessChoice(
            "claude_code",
            ("claude-agent-acp",),
            env={
                "CLAUDE_CONFIG_DIR": "{state}",
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                "ANTHROPIC_MODEL": "{model}",
                "ANTHROPIC_BASE_URL": "{url}",
                "ANTHROPIC_API_KEY": "{token}",
            },
            keep=("projects/*", "todos/*", "tasks/*"),
            login="CLAUDE_CODE_OAUTH_TOKEN",
            allow_hosts=("api.anthropic.com",),
            install="npm install --global @agentclientprotocol/claude-agent-acp",
        ),
        HarnessChoice(
            "codex",
            ("codex-acp",),
            env={"CODEX_HOME": "{state}"},
            keep=("sessions/*",),
            install="npm install --global @agentclientprotocol/codex-acp",
        ),
        HarnessChoice(
            "gemini",
            ("gemini", "--acp"),
            env={"GEMINI_CLI_HOME": "{state}"},
            keep=(".gemini/tmp/*", ".gemini/projects.json"),
            install="npm install --global @google/gemini-cli",
        ),
    )
}
# What a command of the operator's own starts from: the variables that most agents read.
_PLAIN = {
    "OPENAI_BASE_URL": "{url}/v1",
    "OPENAI_API_KEY": "{token}",
    "ANTHROPIC_BASE_URL": "{url}",
    "ANTHROPIC_API_KEY": "{token}",
}


def choose(name: str, settings: Mapping[str, HarnessSettings]) -> HarnessChoice:
    if name not in PRESETS and name not in settings:
        known = sorted({*PRESETS, *settings})
        raise BadInput(
            f'No harness is called "{clip(name, 100)}".{did_you_mean(clip(name, 100), known)} '
            f"There are: {', '.join(known)}. The operator adds one in treadle.toml, as "
            "[harnesses.NAME] with its command."
        )
    own, place = settings.get(name, HarnessSettings()), f"treadle.toml: harnesses.{name}"
    base = PRESETS.get(name) or HarnessChoice(name, (), env=_PLAIN)
    command, login = own.command or base.command, own.login or base.login
    if not command or not command[0].strip():
        raise BadInput(f'{place}: needs a command, such as: command = ["my-agent", "--acp"]')
    if own.subscription and not login:
        raise BadInput(f"{place}: a subscription needs `login`, the variable with its token.")
    if not own.subscription and (own.login or own.allow_hosts):
        raise BadInput(f"{place}: `login` and `allow_hosts` need: subscription = true")
    if wrong := [it for it in (*own.env, login or "_") if not (it.isascii() and it.isidentifier())]:
        raise BadInput(f"{place}: {clip(wrong[0], 100)!r} is not a variable's name.")
    if any("\0" in text for text in (*command, *own.env.values(), *own.readable)):
        raise BadInput(f"{place}: holds a NUL, which no command or variable can.")
    if not all(path.startswith(("/", "~/")) for path in own.readable):
        raise BadInput(f'{place}.readable: each must start with "/" or "~/".')

    def usable(texts: Mapping[str, str]) -> dict[str, str]:
        marks = PROXY_MARKS if own.subscription else ()
        return {key: it for key, it in texts.items() if not any(mark in it for mark in marks)}

    return changed(
        base,
        command=command,
        env=usable({**base.env, **own.env}),
        files=usable(base.files),
        readable=own.readable,
        keep=own.keep or base.keep,
        login=login if own.subscription else None,
        allow_hosts=(*base.allow_hosts, *own.allow_hosts) if own.subscription else (),
        quiet_seconds=own.quiet_seconds or base.quiet_seconds,
    )
