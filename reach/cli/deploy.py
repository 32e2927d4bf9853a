"""Commands that write the files for running a fleet in containers."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach.cli.options import Agents, AsJson, Concurrency, File, flag
from reach.cli.processes import PANEL
from reach.terminal import emit, say
from reach_routing.common.errors import BadFile, ReachError

if TYPE_CHECKING:
    from reach.deploy.services import Deployment

app, commands = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(commands, name="deploy", help="Write the files that run a fleet in containers.", rich_help_panel=PANEL)


def _like(pattern: str, shape: str) -> Callable[[str | None], str | None]:
    def check(given: str | None) -> str | None:
        if given is not None and not re.fullmatch(pattern, given, re.ASCII):
            raise typer.BadParameter(f"should be {shape}")
        return given

    return check


_label = _like(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "up to 63 lower-case letters, digits and dashes")
_image = _like(r"\w[\w./:@-]*", "an image, such as REGISTRY/NAME:TAG")
Out = Annotated[Path, typer.Option(help="The folder to write to.")]
Image = Annotated[str | None, typer.Option(callback=_image, help="Reach's image. Default: agent-reach:VERSION.")]
_files = _like(r"volume|none|(s3|gs|az)://[\w./-]+", "volume, none, or a bucket such as s3://NAME/PREFIX")
Files = Annotated[
    str, typer.Option(callback=_files, help="Where files live: volume, none, or a bucket at s3://, gs:// or az://.")
]
NoPostgres = Annotated[bool, flag("--no-postgres", "Have no archive, or name your own in the settings.")]
Share = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=AGENT,…", help="Serve these remote agents from one service; * is a wildcard. May be repeated."
    ),
]


@commands.command()
def compose(
    agents: Agents = None,
    file: File = Path("reach.yaml"),
    out: Out = Path("deploy"),
    name: Annotated[str | None, typer.Option(callback=_label, help="Of the project. Default: this folder's.")] = None,
    image: Image = None,
    concurrency: Concurrency = None,
    share: Share = None,
    files: Files = "volume",
    no_postgres: NoPostgres = False,
    as_json: AsJson = False,
) -> None:
    """Write compose.yaml: Redis, PostgreSQL, the gateway, Flower, the control pool and a pool per agent."""
    from reach.deploy import compose, services, writing

    deployment = replace(_read(file, agents, concurrency, share, files), has_postgres=not no_postgres)
    image = image or _versioned("agent-reach")
    context, dockerfile = os.path.relpath(".", out.resolve()), os.path.relpath(out / writing.AGENTS_DOCKERFILE)
    document = compose.document(deployment, name or services.label(Path.cwd().name), image, context, dockerfile)
    then = [f"docker compose -f {out / 'compose.yaml'} up --detach --build"]
    emit(_write(deployment, out, "compose.yaml", [document], image, then), as_json, _show)


@commands.command()
def kubernetes(
    agents: Agents = None,
    file: File = Path("reach.yaml"),
    out: Out = Path("deploy"),
    namespace: Annotated[str, typer.Option(callback=_label)] = "reach",
    image: Image = None,
    agents_image: Annotated[
        str | None, typer.Option(callback=_image, help="The Python agents' image. Default: reach-agents:VERSION.")
    ] = None,
    concurrency: Concurrency = None,
    share: Share = None,
    files: Files = "volume",
    no_postgres: NoPostgres = False,
    as_json: AsJson = False,
) -> None:
    """Write kubernetes.yaml: the same, with a KEDA scaler for each agent."""
    from reach.deploy.kubernetes import SECRET, Manifests
    from reach.deploy.writing import AGENTS_DOCKERFILE

    deployment = replace(_read(file, agents, concurrency, share, files), has_postgres=not no_postgres)
    image = image or _versioned("agent-reach")
    if deployment.has_files_volume:
        deployment.warnings.append(
            "Files need a default storage class with ReadWriteMany, or no pod starts. "
            "If the cluster has none, pass --files s3://BUCKET, or --files none."
        )
    manifests = Manifests(deployment, namespace, image, agents_image or _versioned("reach-agents"))
    build = f"docker build --push -t {manifests.agents_image} -f {out / AGENTS_DOCKERFILE} ."
    then = [
        *([build] if deployment.has_python else []),
        f"kubectl create namespace {namespace}",
        f"kubectl -n {namespace} create secret generic {SECRET} --from-env-file {out / '.env'}",
        f"kubectl apply -f {out / 'kubernetes.yaml'}",
    ]
    emit(_write(deployment, out, "kubernetes.yaml", list(manifests), image, then), as_json, _show)


@commands.command()
def probe(
    agents: Annotated[list[str], typer.Argument(help="Agents' ids, or reach.control.")],
    or_redis_is_away: Annotated[
        bool, flag("--or-redis-is-away", "Pass when Redis cannot be asked, as a liveness probe should.")
    ] = False,
) -> None:
    """A container's health check: exit with 0 if this host has a live worker for any of the agents."""
    from reach.deploy.probe import has_worker_here

    try:
        is_here = any(map(has_worker_here, agents))
    except ReachError:
        if or_redis_is_away:
            return
        raise
    if not is_here:
        raise ReachError("agent_unavailable", f"{' or '.join(agents)} has no live worker on this host")


@commands.command()
def encoder(folder: Annotated[Path, typer.Argument(help="A new or empty folder.")], as_json: AsJson = False) -> None:
    """Save the free-text encoder that REACH_ENCODER names, for an image or a machine with no network."""
    from reach_tasks.free_text.matching import matcher

    try:
        if folder.exists() and any(folder.iterdir()):
            raise BadFile("invalid_file", f"{folder} is not empty; name a new folder")
        matcher().encoder.save(folder)
    except OSError as error:
        raise BadFile("invalid_file", f"cannot write {folder}: {error.strerror}") from None
    emit({"folder": str(folder.resolve())}, as_json, f"Saved. Use it with REACH_ENCODER={folder.resolve()}")


def _versioned(image: str) -> str:
    from importlib.metadata import version

    return f"{image}:{version('agent-reach-celery')}"


def _read(
    file: Path, agents: list[str] | None, concurrency: int | None, share: list[str] | None, files: str
) -> "Deployment":
    from reach.deploy.services import Deployment
    from reach.files import reading
    from reach_tasks.fleet.changing import FleetFile

    shared = [pair for given in share or () for pair in _patterns(given)]
    with reading(file) as data:
        deployment = Deployment.of(FleetFile.read(data), agents or [], concurrency, shared)
    return deployment if files == "volume" else replace(deployment, files_url=None if files == "none" else files)


def _patterns(given: str) -> list[tuple[str, str]]:
    name, _, listed = given.partition("=")
    patterns = [each.strip() for each in listed.split(",")]
    if not name or not all(patterns):
        raise typer.BadParameter("should be a name and agents, such as tools=search,maps", param_hint="--share")
    return [(name, pattern) for pattern in patterns]


def _write(
    deployment: "Deployment", out: Path, name: str, documents: list[dict[str, Any]], image: str, then: list[str]
) -> dict[str, Any]:
    from reach.deploy import writing

    files = {name: writing.as_documents(documents)}
    paths = writing.save(out, files | (writing.agents_image_files(image) if deployment.has_python else {}))
    return {
        "files": list(map(str, paths)),
        "pools": {agent_id: pool.name for pool in deployment.pools for agent_id in pool.agent_ids},
        "image": image,
        "secrets": deployment.secrets,
        "secrets_file": str(out / ".env"),
        "commands": then,
        "warnings": deployment.warnings,
    }


def _show(report: dict[str, Any]) -> None:
    say(f"Wrote {', '.join(report['files'])}.")
    for agent_id, pool in report["pools"].items():
        say(f"  {agent_id} is served by {pool}", "dim")
    for warning in report["warnings"]:
        say(warning, "yellow")
    say(f"\n1. In Reach's own source folder: docker build -t {report['image']} -f deploy/Dockerfile .")
    say(f"2. Set these in {report['secrets_file']}; `openssl rand -hex 24` makes a good password:")
    say("\n".join(f"     {name}=" for name in report["secrets"]))
    say("3. " + "\n   ".join(report["commands"]))
