"""Runs `treadle` with a thread that counts what the process holds, and can move its clock on.

Connect to the Unix socket PROBE_SOCKET and send the seconds to skip. The answer is JSON.
"""

import asyncio
import filecmp
import gc
import json
import os
import re
import runpy
import socket
import sys
import threading
import time
from collections import Counter

skipped, real_time = 0.0, time.time


def answer(listener):
    global skipped
    while True:
        with listener.accept()[0] as asker:
            skipped += float(asker.recv(100))
            re.purge()  # Python's own bounded caches, which take a long time to fill
            filecmp.clear_cache()
            gc.collect()
            asker.sendall(json.dumps(census()).encode())


def census():
    objects = gc.get_objects()
    return {
        "blocks": sys.getallocatedblocks(),
        "tasks": sum(type(it) is asyncio.Task and not it.done() for it in objects),
        "types": Counter(type(it).__qualname__ for it in objects),
    }


if __name__ == "__main__":
    time.time = lambda: real_time() + skipped
    listener = socket.create_server(os.environ["PROBE_SOCKET"], family=socket.AF_UNIX)
    threading.Thread(target=answer, args=(listener,), daemon=True).start()
    runpy.run_module("treadle", run_name="__main__")
