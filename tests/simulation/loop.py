"""An event loop with a virtual clock, on which processes can die or freeze.

Callbacks that are ready run in order, as asyncio promises. All that two runs of a program could
do differently comes from how long things take, and the world's dice decide that.
"""

import asyncio
from collections import deque
from contextvars import ContextVar, copy_context
from heapq import heappop, heappush
from itertools import count

PROCESS = ContextVar("process", default=None)


class Process:
    """A dead one is never run again: no `finally`, no `except`, as after `kill -9`."""

    def __init__(self, name):
        self.name, self.alive, self.frozen_until = name, True, 0.0
        self.on_silence = []

    def kill(self):
        if self.alive:
            self.alive = False
            self.fall_silent()

    def fall_silent(self):
        for notify in list(self.on_silence):
            notify()


class Handle:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback, self.arguments = callback, arguments
        self.context = copy_context() if context is None else context

    def cancel(self):
        self.callback = None


class Task(asyncio.Task):
    """Hashed by its number, so that a set of tasks is cancelled in the same order each time."""

    __slots__ = ("number",)

    def __hash__(self):
        return self.number


class Loop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.now, self.steps, self.stopped = 0.0, 0, False
        self._ready, self._timers, self._order = deque(), [], count()
        # Kept to the end, or the garbage collector would run the `finally` blocks of the dead.
        self._tasks, self._of_the_dead = [], []

    def time(self):
        return self.now

    def call_soon(self, callback, *arguments, context=None):
        self._ready.append(handle := Handle(callback, arguments, context))
        return handle

    def call_at(self, when, callback, *arguments, context=None):
        handle = Handle(callback, arguments, context)
        heappush(self._timers, (when, next(self._order), handle))
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.now + delay, callback, *arguments, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        task = Task.__new__(Task)
        task.number = len(self._tasks)
        task.__init__(coro, loop=self, **options)
        self._tasks.append(task)
        return task

    def run_in_executor(self, executor, function, *arguments):
        async def in_a_thread():
            return function(*arguments)

        return self.create_task(in_a_thread())

    def add_reader(self, *_):
        """Only another process would ring a run's doorbell."""

    def remove_reader(self, _):
        pass

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def call_exception_handler(self, context):
        """Of a task that nobody awaited. The audit judges by what was, and was not, done."""

    def run(self, most_steps):
        """Until `stopped`, or nothing is left to do, or the steps are spent."""
        ready, timers = self._ready, self._timers
        while not self.stopped and self.steps < most_steps:
            if ready:
                handle = ready.popleft()
            elif timers:
                when, _, handle = heappop(timers)
                if handle.callback and when > self.now:
                    self.now = when
            else:
                return
            if not handle.callback:
                continue
            process = handle.context.get(PROCESS)
            if process and not process.alive:
                self._of_the_dead.append(handle)
            elif process and process.frozen_until > self.now:
                heappush(timers, (process.frozen_until, next(self._order), handle))
            else:
                self.steps += 1
                handle.context.run(handle.callback, *handle.arguments)

    def close(self):
        """Unwind every task, those of the dead too, so that none keeps a file open."""
        ready = self._ready
        ready += [*self._of_the_dead, *(handle for _, _, handle in self._timers)]
        while unfinished := [task for task in self._tasks if not task.done()]:
            self._tasks = unfinished
            for task in unfinished:
                task.cancel()
            while ready:
                if (handle := ready.popleft()).callback:
                    handle.context.run(handle.callback, *handle.arguments)
