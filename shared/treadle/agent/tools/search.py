"""Runs in the sandbox, where a pattern that takes for ever can be stopped."""

import os
from shlex import quote
from typing import Annotated

from msgspec import Meta

from treadle.agent.files import Files, ToolError, with_files
from treadle.agent.tool import Answer, Tool, result_bytes
from treadle.agent.turn import Turn

MOST_SECONDS = 30
MOST_LINES = 200
MOST_LINE_BYTES = 400
MOST_BYTES = 12_000  # under the size at which the sandbox leaves out the middle
# Where git cannot say what is ignored.
SKIPPED = (".git", ".hg", ".venv", "venv", "node_modules", "__pycache__", ".tox", ".*_cache")

# In the C locale a file in another encoding is still text. One git grep covers tracked files, even
# ignored ones and submodules'; the other covers new files.
SCRIPT = """\
export LC_ALL=C
pattern={pattern} path={path} syntax=-E
echo x | grep -Pq x 2>/dev/null && syntax=-P
grep $syntax -e "$pattern" </dev/null
[ $? -gt 1 ] && exit 2
tracked() {{
    git -c core.quotePath=false -c grep.column=false --literal-pathspecs \\
        grep --no-color -In $syntax -e "$pattern" "$1" -- "$path"
}}
if {in_repository} && git rev-parse >/dev/null 2>&1 && ! git check-ignore -q -- "$path" 2>/dev/null
then tracked --recurse-submodules; tracked --untracked
else grep -rIHn -D skip {skipped} $syntax -e "$pattern" -- "$path"
fi | cut -b 1-{line_bytes} | awk '
    {{ sub("^([.]/)+", "") }}
    seen[$0]++ {{ next }}
    ++lines > {lines} || (size += length($0) + 1) > {size} {{
        print "[There are more matches. Narrow the pattern or the path.]"; exit
    }}
    {{ print }}
' """


class Search(Tool, frozen=True):
    description = (
        "Find lines that match a regular expression, as path:line:text, in the workspace or under "
        "path. Skips binary and ignored files."
    )
    for_reviewers = True
    parallel = True

    pattern: Annotated[str, Meta(min_length=1, max_length=2000)]
    path: str = "."

    async def run(self, turn: Turn, call_id: str) -> Answer:
        if "\0" in self.pattern or "\n" in self.pattern:
            raise ToolError("A pattern matches within one line: it holds no line break or NUL.")
        place = turn.workspace.place
        top, names = await with_files(place, self.path, self._locate)
        inside = top == place.root
        script = SCRIPT.format(
            pattern=quote(self.pattern),
            path=quote("./" + os.path.relpath(os.path.join(top, *names), place.root)),
            in_repository="[ -e .git ]" if inside and ".git" not in names else "false",
            skipped=" ".join(quote(f"--exclude-dir={it}") for it in SKIPPED if it not in names),
            line_bytes=MOST_LINE_BYTES,
            lines=MOST_LINES,
            size=min(MOST_BYTES, result_bytes(turn)),
        )
        seconds = min(MOST_SECONDS, turn.agent.command_seconds)
        result = await turn.workspace.run(script, seconds)
        if result.exit_code is None:
            raise ToolError(
                f"The search took over {seconds:g} seconds. Try a simpler pattern or a path."
            )
        if result.exit_code:
            raise ToolError(f"The search failed. Check the pattern.\n{result.output}")
        return Answer(result.output or "No matches.", touched=self.path)

    def _locate(self, files: Files) -> tuple[str, list[str]]:
        top, names = files.resolve(self.path)
        os.lstat(os.path.join(top, *names))
        return top, names
