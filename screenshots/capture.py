"""Draws the console's screens from the running demo, into this folder."""

import asyncio
import re
import sys
from pathlib import Path

from textual.pilot import Pilot

from pgconsole.demo.run import running_demo
from pgconsole.tui.app import Console

FOLDER = Path(__file__).parent
WARM_UP_SECONDS = float(sys.argv[1]) if sys.argv[1:] else 290  # The cache's chart spans five minutes.
SCREENS = {
    "overview": ["1"],
    "jobs": ["2", "slash", *"failing", "enter"],
    "stuck": ["2"],
    "workers": ["3"],
    "limits": ["4"],
    "cache": ["5", *"www"],
    "search": ["6", "slash", *"the autovacum worker -freeze", "enter"],
    "health": ["7"],
}


async def save(pilot: Pilot[None], name: str) -> None:
    await pilot.pause(2)
    svg = pilot.app.export_screenshot(title="pgconsole demo", simplify=True)
    # The picture should fetch no font, and keep its columns in the usual monospace ones.
    svg = re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code", '"DejaVu Sans Mono", Menlo').replace(
        "font-size: 20px", "font-size: 20.26px"
    )
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    (FOLDER / f"{name}.svg").write_text(svg)


async def capture(dsn: str) -> None:
    await asyncio.sleep(WARM_UP_SECONDS)
    async with Console(dsn).run_test(size=(132, 42)) as pilot:
        for name, keys in SCREENS.items():
            await pilot.press(*keys)
            await save(pilot, name)
    async with Console(dsn).run_test(size=(80, 24)) as pilot:
        await pilot.press("t")
        await save(pilot, "overview-small-light")


if __name__ == "__main__":
    with running_demo() as demo_dsn:
        asyncio.run(capture(demo_dsn))
