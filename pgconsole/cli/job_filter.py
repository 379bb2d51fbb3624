"""How commands name jobs: by id, by filter text, by options, or by all three together."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from pgconsole.errors import InvalidInput

if TYPE_CHECKING:
    from pgconsole.jobs.filter import JobFilter

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ID|FILTER]...", help="Ids, or a filter: state:failed queue:mail error:smtp older:2d"
    ),
]
State = Annotated[
    list[str] | None,
    typer.Option(
        "--state", "-s", help="scheduled, ready, running, succeeded, failed, cancelled, retrying or failing."
    ),
]
# Lists, so that a repeated option is refused instead of replacing the first.
InQueue = Annotated[list[str] | None, typer.Option("--queue", "-q", help="Only this queue.")]
OfTask = Annotated[list[str] | None, typer.Option("--task", "-t", help="Only this task.")]
WithError = Annotated[
    list[str] | None, typer.Option("--error", help="Only jobs with this text in their last error.")
]
WithPayload = Annotated[
    list[str] | None, typer.Option("--payload", metavar="JSON", help="Only jobs whose payload contains this.")
]


def single(given: list[str] | None, option: str) -> str | None:
    if given and len(given) > 1:
        raise typer.BadParameter(f"give --{option} once.")
    return given[0] if given else None


def read_filter(
    words: list[str] | None,
    states: list[str] | None,
    queue: list[str] | None,
    task: list[str] | None,
    error: list[str] | None,
    payload: list[str] | None,
) -> "JobFilter":
    import dataclasses

    from pgconsole.jobs.enqueue import read_payload
    from pgconsole.jobs.filter import JobFilter

    options: dict[str, Any] = {"state": ",".join(states) if states else None}
    options |= {
        "queue": single(queue, "queue"),
        "task": single(task, "task"),
        "error": single(error, "error"),
    }
    options = {name: value for name, value in options.items() if value is not None}
    # An unset shell variable must not widen what a command acts on.
    if "" in options.values() or not all(word.strip() for word in words or ()):
        raise typer.BadParameter("an id or a filter is empty.")
    if (contained := single(payload, "payload")) is not None:
        options["payload"] = read_payload(contained, "--payload")
    chosen = JobFilter.parse(" ".join(words or ()))
    for name in options:
        if getattr(chosen, name) is not None:
            raise InvalidInput(f"the filter gives {name} twice")
    return dataclasses.replace(chosen, **options)
