"""Where a task is, in its own frames: no local variables, and none of the worker's machinery."""

import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Any

_HERE = os.path.dirname(__file__) + os.sep
_DEEPEST = 100


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_HERE)


def from_the_task(trace: TracebackType | None) -> TracebackType | None:
    while trace and _is_ours(trace.tb_frame):
        trace = trace.tb_next
    return trace


def live_stack(thread: int | None, coroutine: Any) -> str:
    """Safe to call from any thread. A coroutine that blocks its event loop is found on that loop's thread."""
    if coroutine is not None and not coroutine.cr_running:
        frames = list(_awaited(coroutine))
    else:
        top = sys._current_frames().get(thread or 0)
        frames = [frame for frame, _ in traceback.walk_stack(top)][::-1] if top else []
    last_of_ours = max((depth for depth, frame in enumerate(frames) if _is_ours(frame)), default=-1)
    own = frames[last_of_ours + 1 :][-_DEEPEST:]
    summary = traceback.StackSummary.extract((frame, frame.f_lineno) for frame in own)
    return "".join(summary.format()) or "  (not in the task's own code just now)\n"


def _awaited(awaitable: Any) -> Iterator[FrameType]:
    while inspect.iscoroutine(awaitable) and awaitable.cr_frame:
        yield awaitable.cr_frame
        awaitable = awaitable.cr_await
