"""Runs a command in a real pseudo-terminal, and reads its screen as a terminal would."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import sys
import termios
import time

import pyte


class Terminal:
    def __init__(self, *arguments, environment=(), size=(140, 44), controlling=True):
        """Without `controlling`, the command gets no SIGHUP when the terminal goes away."""
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
        self.screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self.screen)
        self.output = b""
        """The latest bytes."""
        inherited = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "pgconsole", *arguments],
            env=inherited | {"TERM": "xterm-256color", "COLORTERM": "truecolor"} | dict(environment),
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if controlling else None,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.hang_up()
        self.process.wait()

    @property
    def text(self):
        lines = (self.screen.buffer[y] for y in range(self.screen.lines))
        return "\n".join("".join(line[x].data for x in range(self.screen.columns)).rstrip() for line in lines)

    def send(self, keys):
        os.write(self._master, keys.encode())

    def record(self, seconds):
        """What arrives in this time, as (arrival time, bytes). The screen is left as it is."""
        chunks, deadline = [], time.perf_counter() + seconds
        with contextlib.suppress(OSError):  # The command has ended.
            while select.select([self._master], [], [], max(deadline - time.perf_counter(), 0))[0]:
                if not (chunk := os.read(self._master, 1 << 16)):
                    break
                chunks.append((time.perf_counter(), chunk))
        return chunks

    def draw(self, chunk):
        self.output = (self.output + chunk)[-1_000_000:]
        self._stream.feed(chunk)

    def read(self, seconds):
        for _, chunk in self.record(seconds):
            self.draw(chunk)

    def until(self, condition, timeout=60):
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            assert time.monotonic() < deadline, f"waited in vain on this screen:\n{self.text}"
            self.read(0.05)
        return result

    def see(self, *parts):
        self.until(lambda: all(part in self.text for part in parts))

    def exit_status(self):
        self.until(lambda: self.process.poll() is not None)
        self.read(0)
        return self.process.returncode

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None
