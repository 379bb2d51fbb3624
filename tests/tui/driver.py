"""Drives the real console by its keys, and reads its screen."""

import contextlib
import time

from pgconsole.tui.app import Console
from tests.support import PATIENCE


class Driver:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    @property
    def text(self):
        """The screen as the terminal would show it."""
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    def line(self, part):
        """The first line that holds `part`, or an empty one."""
        return next((line for line in self.text.splitlines() if part in line), "")

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def type(self, text):
        """Into the focused box, at once."""
        box = self.app.focused
        (box.insert if hasattr(box, "document") else box.insert_text_at_cursor)(text)
        await self.pilot.pause()

    async def filter(self, text):
        await self.press("slash", "ctrl+u")
        await self.type(text)
        await self.press("enter")

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            assert time.monotonic() < deadline, f"waited in vain on this screen:\n{self.text}"
            await self.pilot.pause(0.02)
        return result

    async def see(self, *parts):
        await self.until(lambda: all(part in self.text for part in parts))

    async def see_no(self, part):
        await self.until(lambda: part not in self.text)


@contextlib.asynccontextmanager
async def open_console(dsn, *, size=(140, 44), **options):
    async with Console(dsn, actor="tester (console)", **options).run_test(size=size) as pilot:
        yield Driver(pilot)
