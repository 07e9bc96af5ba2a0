"""Says things in a conversation, and shows what comes back. At a terminal, as it is written."""

import asyncio
import os
import select
import sys
from collections.abc import Sequence
from typing import get_args

from treadle.contracts import chat
from treadle.contracts.errors import BadInput, Overloaded, TooLarge
from treadle.interfaces.cli.chat_links import Link
from treadle.interfaces.cli.output import safe, show, show_exactly, show_json, tell

POLL_SECONDS = 0.03
RECALLED = 4  # messages shown when a conversation is taken up again
PROMPT = "> "


def shown(line: chat.ChatLine, link: Link) -> str:
    parts = [line.text] if line.text else []
    if line.files:
        names = ", ".join(file.name for file in line.files)
        parts.append(f"[{names}: treadle chat -c {link.name} --save {line.number}]")
    if line.gate_id:
        parts.append(f"See it with: treadle status {line.run_id}")
    return "\n".join(parts)


class Talk:
    def __init__(self, link: Link, as_json: bool) -> None:
        self._link, self._as_json = link, as_json
        self._streams = sys.stdout.isatty() and not as_json
        self._cursor = self._mark = ""
        self._written = ""  # of the reply that is being streamed
        self._heard: list[chat.ChatLine] = []
        self._at_prompt = self._awaited = False

    async def once(self, text: str, files: Sequence[chat.Upload]) -> int:
        try:
            taken = await self._say(text, files)
            self._cursor = str(taken.number)
            await self._until_quiet(everything=True)
        except asyncio.CancelledError:
            await self._interrupted()
            raise
        # A sub-agent's result may have led to a further reply, which is the later word.
        ours = {taken.number, *(it.number for it in self._heard if it.kind == "subagent")}
        ends = [it for it in self._heard if it.answers in ours and it.kind in ("reply", "failure")]
        failed = not ends or ends[-1].kind == "failure"
        if self._as_json:
            status = {"conversation": self._link.name, "status": "failed" if failed else "answered"}
            show_json(status | {"reply": ends[-1].text if ends else None, "messages": self._heard})
        return int(failed)

    async def converse(self) -> int:
        latest = await self._link.call(chat.READ_CHAT, backwards=True, limit=RECALLED)
        self._cursor = str(latest.messages[-1].number) if latest.messages else ""
        if at_terminal := sys.stdin.isatty():
            tell(f'Conversation "{self._link.name}". Ctrl-D leaves it.\n')
            for line in latest.messages:
                tell(f"{PROMPT if line.kind == 'person' else ''}{shown(line, self._link)}\n")
        typed = Typed(at_terminal)
        try:
            while (text := await self._next_message(typed)) is not None:
                try:
                    await self._say(text, ())
                except (BadInput, Overloaded, TooLarge) as error:
                    if not at_terminal:
                        raise
                    tell(str(error))
                await self._until_quiet(everything=False)
            if self._link.is_working() and at_terminal:
                tell("Waiting for the work under way. Ctrl-C stops it.")
            await self._until_quiet(everything=self._link.is_working() or not at_terminal)
        except asyncio.CancelledError:
            await self._interrupted()
            raise
        return int(not at_terminal and any(it.kind == "failure" for it in self._heard))

    async def _next_message(self, typed: "Typed") -> str | None:
        """Meanwhile, what sub-agents and runs have to say is shown. None at the end of input."""
        hearing = asyncio.create_task(self._hear_on())
        try:
            while not hearing.done():
                if typed.at_terminal and not (self._at_prompt or self._written):
                    tell(PROMPT, end="")
                    self._at_prompt = True
                if (text := await typed.take()) is None:
                    self._leave_prompt()
                    return None
                if text:
                    self._at_prompt = False
                    if text.strip():
                        return text.strip()
            return hearing.result()
        finally:
            hearing.cancel()

    async def _hear_on(self) -> None:
        while True:
            await self._hear(20)

    async def _say(self, text: str, files: Sequence[chat.Upload]) -> chat.Taken:
        self._awaited = True
        uploads = [{"name": it.name, "content": it.content} for it in files]
        return await self._link.call(chat.SEND_CHAT, text=text, files=uploads, **self._link.place)

    async def _until_quiet(self, *, everything: bool) -> None:
        """`everything` takes in sub-agents, and whatever else this process has to finish."""
        self._mark, seconds = "", 0.0
        while True:
            # Asked first, as what it ends with must still be heard.
            working = everything and self._link.is_working()
            news = await self._hear(seconds)
            theirs = news.answering or (everything and news.subagents)
            if not (theirs or news.has_more or working):
                self._awaited = False
                return
            if not theirs and not self._link.is_working():
                seconds = 0
            else:
                seconds = 20 if theirs else POLL_SECONDS

    async def _hear(self, seconds: float) -> chat.ChatNews:
        asked = {"cursor": self._cursor, "mark": self._mark, "seconds": seconds}
        news = await self._link.call(chat.FOLLOW_CHAT, **asked)
        self._cursor, self._mark = news.next_cursor, news.mark
        self._heard += news.messages
        for line in news.messages:
            if line.kind in get_args(chat.OutputKind) and not self._as_json:
                self._show(line)
        if self._streams and news.draft and not news.has_more:
            self._write(news.draft)
        return news

    def _show(self, line: chat.ChatLine) -> None:
        text = shown(line, self._link)
        if line.kind == "failure":
            self._write("")
            tell(text)
        elif self._streams:
            self._write(f"{text}\n\n")
            self._written = ""
        else:
            show(text)

    def _write(self, text: str) -> None:
        """Carry on what is on the screen, if `text` does. Otherwise start a new paragraph."""
        self._leave_prompt()
        text, before = safe(text.removesuffix("\r")), self._written
        more = text[len(before) :] if text.startswith(before) else f"\n\n{text}"
        show_exactly(more.encode(sys.stdout.encoding, "backslashreplace"))
        self._written = text

    def _leave_prompt(self) -> None:
        if self._at_prompt:
            tell()
            self._at_prompt = False

    async def _interrupted(self) -> None:
        tell()
        if (self._awaited or self._link.is_working()) and (await self._link.stop()).stopped:
            tell("Stopped.")


class Typed:
    """Standard input: a line is a message. At a terminal, so are lines that are pasted at once."""

    def __init__(self, at_terminal: bool) -> None:
        self.at_terminal = at_terminal
        self._pending, self._ended = b"", False

    async def take(self) -> str | None:
        """Empty if there is nothing yet, and None at the end."""
        # Not the loop's reader: that would make the terminal non-blocking, for our output too.
        while not self._ended and self._wants_more() and select.select([0], [], [], 0)[0]:
            self._pending += (data := os.read(0, 65_536))
            self._ended = not data
            await asyncio.sleep(POLL_SECONDS if self.at_terminal else 0)
        line, end, rest = (bytes.rpartition if self.at_terminal else bytes.partition)(
            self._pending, b"\n"
        )
        if end:
            self._pending = rest
        elif self._pending and (self._ended or not self._wants_more()):
            line, self._pending = self._pending, b""
        elif self._ended:
            return None
        else:
            await asyncio.sleep(POLL_SECONDS)
            return ""
        return line.decode("utf-8-sig", "replace") or " "

    def _wants_more(self) -> bool:
        whole = b"\n" in self._pending and not self.at_terminal
        return not whole and len(self._pending) <= 4 * chat.MOST_TEXT
