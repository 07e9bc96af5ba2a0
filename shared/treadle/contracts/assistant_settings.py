"""The [assistant] section of the operator's settings. Light: every run imports it."""

from typing import Annotated

from msgspec import Meta

from treadle.contracts.graph import Amount, Count, Spec


class AssistantSettings(Spec, frozen=True):
    model: str | None = None  # default: the default model
    instructions: Annotated[str, Meta(max_length=30_000)] = ""  # added to the assistant's own
    skills: str | None = None  # a folder with one folder for each skill
    turn_usd: Amount = 2.0  # the most that one answer may cost
    subagent_usd: Amount = 5.0
    daily_usd: Amount = 20.0  # for each person, over all conversations, in a UTC day
    subagents: Count = 4  # at once, in one conversation
    queue: Count = 50  # messages that may wait in one conversation
