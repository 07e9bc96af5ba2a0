from contextlib import ExitStack

import pytest

from tests.support.model_client import Client
from tests.support.model_server import ModelServer, in_order
from treadle.agent.models.catalogue import ModelCatalogue
from treadle.contracts.settings import ModelFacts


@pytest.fixture(params=["openai", "anthropic"])
def provider(request):
    return request.param


@pytest.fixture(params=["openai", "responses", "anthropic"])
def wire(request):
    return request.param


@pytest.fixture
async def catalogue(tmp_path):
    made = []

    def make(environ=None, facts=None, **options):
        options = {"backoff_seconds": 0.001} | options
        made.append(ModelCatalogue(environ or {}, facts or {}, tmp_path / "cache", **options))
        return made[-1]

    yield make
    for each in made:
        await each.close()


@pytest.fixture
def serve(catalogue):
    """A client of a server that gives these answers in order, or calls this one function."""
    with ExitStack() as stack:

        def start(model, *answers, environ=lambda server: {}, **options):
            respond = answers[0] if callable(answers[0]) else in_order(*answers)
            server = stack.enter_context(ModelServer(respond))
            if model == "responses":
                model, options["facts"] = "openai", {"openai:m": ModelFacts(api="responses")}
            models = catalogue(server.environ | environ(server), **options)
            return Client(server, models, models.choose(model if ":" in model else f"{model}:m"))

        yield start
