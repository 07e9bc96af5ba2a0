import threading

from tests.support.model_client import delta, sse
from tests.support.model_server import Raw, drop, error, say


class Heard:
    def __init__(self):
        self.pieces, self.begun = [], threading.Event()

    def write(self, text):
        self.pieces.append(text)
        self.begun.set()

    def restart(self):
        self.write("<restart>")

    def end(self):
        self.write("<end>")


async def test_text_comes_in_pieces_and_a_retry_starts_afresh(serve, wire):
    client = serve(wire, error(500), drop(say("Lost")), say("Kept", thinking="Unheard."))
    await client.ask(listener=(heard := Heard()))
    assert heard.pieces == ["Lo", "st", "<restart>", "Ke", "pt", "<end>"]


async def test_text_is_heard_before_the_reply_ends_and_in_whole_characters(serve):
    heard = Heard()

    def respond(request):
        def chunks():
            yield sse(delta(content="Yes"))
            if heard.begun.wait(10):
                yield sse(delta(content=" \ud83c"), delta("stop", content="\udf89"))

        return Raw(chunks())

    await serve("openai", respond).ask(listener=heard)
    assert heard.pieces == ["Yes", " 🎉", "<end>"]
