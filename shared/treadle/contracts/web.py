"""The operator's settings for the assistant's web tools. docs/web-tools.md describes them."""

from typing import Literal

from treadle.contracts.graph import Count, Spec


class SearchSettings(Spec, frozen=True):
    provider: Literal["brave", "tavily", "searxng"]
    url: str | None = None  # default: the provider's own
    per_day: Count = 200  # for each person


class ImageSettings(Spec, frozen=True):
    """Any server that speaks the OpenAI images API."""

    model: str
    url: str | None = None
    key: str | None = None  # a secret's name
    quality: str | None = None
    per_day: Count = 20  # for each person


class WebSettings(Spec, frozen=True):
    # Which hosts web_fetch may read: those of `network.allow`, and with "public" any public one.
    fetch: Literal["public", "allowed", "off"] | None = None
    search: SearchSettings | None = None
    images: ImageSettings | None = None
