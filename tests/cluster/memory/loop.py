"""An event loop on virtual time, in which everything happens in the same order on every run.

When every task sleeps, the clock moves straight to the next timer. A function given to `asyncio.to_thread` gets a real
thread, but the loop and that thread take turns, so only one of them runs at any moment. The thread hands the turn back
when it ends or calls `pause`. If its task is cancelled meanwhile, `pause` raises `Killed`, as if the process had died.
"""

import asyncio
import selectors
import threading

_TICK = 1e-6  # Added to every wait, so that rounding cannot leave a timer just ahead of the clock.


class Killed(BaseException):
    """The thread's process is gone. `except Exception` does not catch this, so nothing is cleaned up."""


class _Selector(selectors.SelectSelector):
    """Moves the clock where a real selector would wait. There are no sockets to wait for."""

    elapsed = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting, and no timer is set"
        if timeout:
            self.elapsed += timeout + _TICK
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.elapsed

    def jump(self, seconds):
        """Move the clock on without running anything. Each timer that falls due then fires once."""
        self._clock.elapsed += seconds

    def run_in_executor(self, executor, function, *arguments):
        thread = _Thread(self, lambda: function(*arguments))
        thread.start()
        self.call_soon(thread.take_turn)
        return thread.future

    def shut_down(self):
        """End every task and thread, and close the loop."""
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_until_complete(asyncio.wait(tasks))
        self.close()


def pause(seconds):
    """Let the loop run for `seconds`. Outside a thread of the loop, this does nothing."""
    thread = threading.current_thread()
    if isinstance(thread, _Thread):
        thread.pause(seconds)


class _Thread(threading.Thread):
    def __init__(self, loop, function):
        super().__init__(daemon=True)
        self.future = loop.create_future()
        self.future.add_done_callback(lambda _: self.take_turn())  # A cancelled thread must release its locks now.
        self._loop, self._function = loop, function
        self._my_turn, self._loops_turn = threading.Semaphore(0), threading.Semaphore(0)
        self._ended = False

    def take_turn(self):
        if not self._ended:
            self._my_turn.release()
            self._loops_turn.acquire()

    def pause(self, seconds):
        if not self.future.cancelled():
            self._loop.call_later(seconds, self.take_turn)
            self._loops_turn.release()
            self._my_turn.acquire()
        if self.future.cancelled():
            raise Killed

    def run(self):
        self._my_turn.acquire()
        try:
            if not self.future.cancelled():
                self.future.set_result(self._function())
        except BaseException as error:
            if not self.future.done():
                self.future.set_exception(error)
        self._ended = True
        self._loops_turn.release()
