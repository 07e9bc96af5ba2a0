"""The operator's settings for the assistant's web tools. docs/web-tools.md describes them."""

from typing import Literal

from treadle.contracts.graph import Count, Spec

# What web_fetch may read beyond the hosts of `network.allow`: nothing, public URLs that the model
# was given, or any public URL.
Reach = Literal["allowed", "given", "public"]


class SearchSettings(Spec, frozen=True):
    provider: Literal["brave", "tavily", "searxng"]
    url: str | None = None  # default: the provider's own
    key: str | None = None  # a secret's name; default: the provider's variable
    per_day: Count = 200  # for each person


class ImageSettings(Spec, frozen=True):
    """Any server that speaks the OpenAI images API."""

    model: str
    url: str | None = None  # default: the one that OPENAI_API_KEY is for
    key: str | None = None  # a secret's name
    quality: str | None = None
    per_day: Count = 20  # for each person


class WebSettings(Spec, frozen=True):
    fetch: Literal[Reach, "off"] | None = None  # default: "given", unless `network.allow` is set
    search: SearchSettings | None = None
    images: ImageSettings | None = None
