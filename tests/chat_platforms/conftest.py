import pytest


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for name in (
        "inbound.FIRST_WAIT_SECONDS",
        "adapters.discord.gateway.REREAD_SECONDS",
        "adapters.discord.gateway.SAVE_SECONDS",
        "adapters.telegram.channel.PATIENCE_SECONDS",
    ):
        monkeypatch.setattr(f"treadle.platforms.chat.{name}", 0.002)
