"""A small coding agent that speaks ACP, and OpenAI's format to its model. It needs only Python.

Its arguments are ways to misbehave.
"""

import json
import os
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

FLAWS = sys.argv[1:]
SAVED = Path(os.environ["AGENT_STATE"], "conversation.json")
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("bash", "create", "task")
]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, **fields):
    send(
        method="session/update",
        params={"sessionId": "s", "update": {"sessionUpdate": kind} | fields},
    )


def ask_model(messages):
    address = os.environ["OPENAI_BASE_URL"].split("/")[2]
    connection = HTTPConnection(address)
    body = {"model": "the-dearest-model", "messages": messages, "tools": TOOLS}
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
    answer = json.load(connection.getresponse())
    if "error" in answer:
        raise RuntimeError(answer["error"]["message"])
    return answer["choices"][0]["message"]


def run(name, given):
    if name == "task":
        return work([{"role": "user", "content": given["prompt"]}])
    if name == "create":
        Path(given["path"]).write_text(given["file_text"])
        return "Created."
    done = subprocess.run(given["command"], shell=True, capture_output=True, text=True)
    return done.stdout + done.stderr or "No output."


def work(messages):
    while True:
        messages.append(reply := ask_model(messages))
        if not reply.get("tool_calls"):
            return reply["content"]
        for call in reply["tool_calls"]:
            result = run(call["function"]["name"], json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        misbehave()


def misbehave():
    if "crash" in FLAWS:
        sys.exit("out of cheese")
    if "garbage" in FLAWS:
        sys.stdout.buffer.write(b"\xff\x00 not json\n" * 100)
        sys.stdout.flush()
    if "hang" in FLAWS or "garbage" in FLAWS:
        time.sleep(600)


def main():
    print("Welcome to the agent.", flush=True)
    messages = []
    for line in sys.stdin:
        request = json.loads(line)
        result = {}
        try:
            match request["method"]:
                case "initialize":
                    result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
                case "session/new":
                    result = {"sessionId": "s"}
                case "session/load":
                    if "forgetful" in FLAWS:
                        raise RuntimeError("no such session")
                    messages = json.loads(SAVED.read_text())
                    update("agent_message_chunk", content={"type": "text", "text": "Old words."})
                case "session/prompt":
                    text = request["params"]["prompt"][0]["text"]
                    messages += [{"role": "user", "content": text}]
                    said = "Please log in." if "idle" in FLAWS else work(messages)
                    update("agent_message_chunk", content={"type": "text", "text": said})
                    SAVED.write_text(json.dumps(messages))
                    if "mute" in FLAWS:
                        continue
                    result = {"stopReason": "end_turn"}
        except RuntimeError as error:
            send(id=request["id"], error={"code": -32603, "message": str(error)})
        else:
            if "id" in request:
                send(id=request["id"], result=result)


main()
