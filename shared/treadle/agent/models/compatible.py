"""Makes a provider of a preset."""

from treadle.agent.models.presets import Preset
from treadle.agent.models.providers.openai import OpenAI
from treadle.contracts.errors import BadInput
from treadle.contracts.models import ModelChoice


class Compatible(OpenAI):
    own_names = "(?!)"

    def has_key(self) -> bool:
        return not self._only_guessed() and super().has_key()

    def choose_for(self, project: str, name: str, secret: str | None) -> ModelChoice:
        # A server's users must not reach whatever happens to listen on its own ports.
        if self._only_guessed():
            raise BadInput(
                f"{self.api.url_variable} is not set. For projects to use {self.name}, the "
                f"operator sets it, such as to {self.api.default_url}"
            )
        return super().choose_for(project, name, secret)

    def assumed_window(self) -> int:
        if not self.preset.window:
            return super().assumed_window()
        variable, least = self.preset.window
        text = self.services.environ.get(variable, "").strip()
        return (text.isdecimal() and int(text[:9])) or least

    def _only_guessed(self) -> bool:
        return self.preset.local and not self._is_set(self.api.url_variable)


def provider_of(name: str, preset: Preset) -> type[Compatible]:
    api = OpenAI.api._replace(
        key_variable=f"{preset.variables}_API_KEY",
        url_variable=f"{preset.variables}_BASE_URL",
        default_url=preset.url,
        needs_key=not preset.local,
    )
    return type(name, (Compatible,), {"name": name, "api": api, "preset": preset})
