"""What the README and the manual show is what the product does."""

import re
import sys

import pytest
import typer

from pgconsole.cli.main import app
from pgconsole.db.server import PrivateServer
from tests.deploy.pages import blocks, prose
from tests.deploy.programs import ROOT, run
from tests.support import QUICK, create_installed_database, execute

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*.md")]
RUNNABLE = ("python", "sql")
COMMAND = typer.main.get_command(app)
# What may follow a pipe. Any other word after `|` is an alternative command.
FILTERS = {"grep", "gzip", "head", "jq", "less", "psql", "sort", "tail", "tee", "wc", "xargs"}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def server():
    """In place of the shared one, since a page may create roles."""
    with PrivateServer(QUICK) as server:
        create_installed_database(server, "installed")
        execute(server.dsn(), "ALTER ROLE owner CREATEROLE")
        yield server


@each([page for page in PAGES if any(block.language in RUNNABLE for block in blocks(page))])
def test_code_blocks_run(page, server, dsn, tmp_path):
    run(
        sys.executable,
        "-P",
        ROOT / "tests/deploy/pages.py",
        page,
        server.binaries / "psql",
        dsn=dsn,
        cwd=tmp_path,
    )


def command_lines(page):
    """What follows `pgconsole` in shell blocks, synopses and code spans."""
    lines = [span.replace("\\|", "|").replace("\n", " ") for span in re.findall(r"`([^`]+)`", prose(page))]
    for block in blocks(page):
        if block.language not in RUNNABLE:
            shown = block.code.replace("\\\n", "").splitlines()
            lines += [line for line in shown if block.language != "console" or line.startswith("$ ")]
    start = r"(?:^|^\$ |[|;&] |\$\()(?:\w+=\S+ )*(?:\S*bin/)?pgconsole "
    for line in lines:
        unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", "TEXT", line)
        for rest in re.split(start, unquoted)[1:]:
            yield re.split(r"^ | {2}| #| [;&<>]|\)$", rest)[0]


def faults_in(line):
    """Understands synopses too: `cache get KEY | set KEY VALUE [--ttl 5m]`, and `queues pause|resume`."""
    group, commands = COMMAND, [COMMAND]
    for number, alternative in enumerate(line.split(" | ")):
        words = alternative.split()
        if number and words and re.fullmatch(r"[a-z][a-z|-]*", words[0]):
            if words[0] in FILTERS:
                return
            commands = [group]
        while words and hasattr(commands[0], "commands") and re.fullmatch(r"[a-z][a-z|-]*", words[0]):
            group, names = commands[0], words.pop(0).split("|")
            if unknown := set(names) - set(group.commands):
                yield f"no command {unknown.pop()}"
                return
            commands = [group.commands[name] for name in names]
        known = {
            name for command in commands for p in command.params for name in (*p.opts, *p.secondary_opts)
        }
        for option in re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", " ".join(words).partition(" -- ")[0]):
            if option not in known | {"--help", "-h"}:
                yield f"no option {option}"


@each(PAGES)
def test_commands_and_options_exist(page):
    assert [f"pgconsole {line}: {fault}" for line in command_lines(page) for fault in faults_in(line)] == []


def test_a_wrong_command_or_option_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "Run `pgconsole jobs rerun`.\n```sh\nA=1 pgconsole status --json | jq -r .queues\n"
        "pgconsole cache get KEY | set KEY [--tll 5m] | fetch KEY\n```\n"
    )
    faults = [fault for line in command_lines(page) for fault in faults_in(line)]
    assert faults == ["no command rerun", "no option --tll", "no command fetch"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each(PAGES)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(
        r"(?:\]\(|src=\"|href=\")(?!\w+:)([^)\"\s]+)", re.sub(r"`[^`]*`", "", prose(page))
    ):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_sql_reference_gives_real_signatures(conn):
    """Every parameter, in order, with brackets round those that have a default."""
    actual = conn.execute(
        """SELECT proname, pronargdefaults, ARRAY(
               SELECT name FROM unnest(proargnames, proargmodes) a (name, mode) WHERE coalesce(mode, 'i') IN ('i', 'b'))
           FROM pg_proc WHERE pronamespace = 'pgconsole'::regnamespace"""
    ).fetchall()
    signatures = {}
    for name, defaults, names in actual:
        required, optional = names[: len(names) - defaults], names[len(names) - defaults :]
        signatures[name] = ", ".join(required + ([f"[{', '.join(optional)}]"] if optional else []))
    documented = dict(re.findall(r"`(\w+)\(([^)]*)\)`", prose(ROOT / "docs/sql.md")))
    assert len(documented) > 40
    spelled_out = {name: signatures.get(name) for name in documented}
    assert documented == spelled_out
