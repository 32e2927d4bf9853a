"""Commands that write the files for running a fleet in containers."""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach.cli.fleet import with_class_advice
from reach.cli.options import Agents, AsJson, Concurrency, File, flag
from reach.cli.processes import PANEL
from reach.terminal import emit, say
from reach_routing.common.errors import BadFile, Mistake, ReachError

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
_files = _like(r"volume|none|(s3|gs|az)://[\w./-]+", "volume, none, or a bucket such as s3://NAME/PREFIX")
Out = Annotated[Path, typer.Option(help="The folder to write to.")]
Image = Annotated[str | None, typer.Option(callback=_image, help="Reach's image. Default: agent-reach:VERSION.")]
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
#: The YAML documents to write, and the commands that start them.
Output = tuple[list[dict[str, Any]], list[str]]


def _writer(default_files: str) -> Callable[[Callable[..., Output]], None]:
    """Makes a command of a function that takes the deployment, the folder, the image and then its own options."""

    def register(render: Callable[..., Output]) -> None:
        def command(
            agents: Agents = None,
            file: File = Path("reach.yaml"),
            out: Out = Path("deploy"),
            image: Image = None,
            concurrency: Concurrency = None,
            share: Share = None,
            files: Files = default_files,
            no_postgres: NoPostgres = False,
            as_json: AsJson = False,
            **own: object,
        ) -> None:
            deployment = _read(file, agents or [], concurrency, share or [], files, has_postgres=not no_postgres)
            image = image or _versioned("agent-reach")
            output = render(deployment, out, image, **own)
            emit(_write(deployment, out / f"{render.__name__}.yaml", image, output), as_json, _show)

        options = [*inspect.signature(command).parameters.values()][:-1]
        options += [*inspect.signature(render).parameters.values()][3:]
        vars(command)["__signature__"] = inspect.Signature(options)
        commands.command(render.__name__, help=render.__doc__)(command)

    return register


@_writer(default_files="volume")
def compose(
    deployment: "Deployment",
    out: Path,
    image: str,
    name: Annotated[str | None, typer.Option(callback=_label, help="Of the project. Default: this folder's.")] = None,
) -> Output:
    """Write compose.yaml: Redis, PostgreSQL, the gateway, Flower, the control pool and a pool per agent."""
    from reach.deploy import compose, services, writing

    context, dockerfile = os.path.relpath(".", out.resolve()), os.path.relpath(out / writing.AGENTS_DOCKERFILE)
    document = compose.document(deployment, name or services.label(Path.cwd().name), image, context, dockerfile)
    return [document], [f"docker compose -f {out / 'compose.yaml'} up --detach --build"]


@_writer(default_files="none")  # a shared volume needs ReadWriteMany, which most clusters' default class lacks
def kubernetes(
    deployment: "Deployment",
    out: Path,
    image: str,
    namespace: Annotated[str, typer.Option(callback=_label)] = "reach",
    agents_image: Annotated[
        str | None, typer.Option(callback=_image, help="The Python agents' image. Default: reach-agents:VERSION.")
    ] = None,
) -> Output:
    """Write kubernetes.yaml: the same, with a KEDA scaler for each agent."""
    from reach.deploy.kubernetes import SECRET, Manifests
    from reach.deploy.writing import AGENTS_DOCKERFILE

    if deployment.has_files_volume:
        deployment.warnings.append("No pod starts unless the cluster's default storage class has ReadWriteMany.")
    manifests = Manifests(deployment, namespace, image, agents_image or _versioned("reach-agents"))
    build = f"docker build --push -t {manifests.agents_image} -f {out / AGENTS_DOCKERFILE} ."
    return list(manifests), [
        *([build] if deployment.has_python else []),
        f"kubectl create namespace {namespace}",
        f"kubectl -n {namespace} create secret generic {SECRET} --from-env-file {out / '.env'}",
        f"kubectl apply -f {out / 'kubernetes.yaml'}",
    ]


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
    file: Path, agents: list[str], concurrency: int | None, share: list[str], files: str, *, has_postgres: bool
) -> "Deployment":
    from reach.deploy.services import FILES_PATH, Deployment
    from reach.fleet_files import reading
    from reach_tasks.fleet.changing import FleetFile

    shared = [pair for given in share for pair in _patterns(given)]
    with reading(file) as data:
        try:
            deployment = Deployment.of(FleetFile.read(data), agents, concurrency, shared)
        except Mistake as mistake:
            raise with_class_advice(mistake, "deploy …") from None
    files_url = {"volume": FILES_PATH, "none": None}.get(files, files)
    return replace(deployment, files_url=files_url, has_postgres=has_postgres)


def _patterns(given: str) -> list[tuple[str, str]]:
    name, _, listed = given.partition("=")
    patterns = [each.strip() for each in listed.split(",")]
    if not name or not all(patterns):
        raise typer.BadParameter("should be a name and agents, such as tools=search,maps", param_hint="--share")
    return [(name, pattern) for pattern in patterns]


def _write(deployment: "Deployment", path: Path, image: str, output: Output) -> dict[str, Any]:
    from reach.deploy import writing

    out, (documents, then) = path.parent, output
    files = {path.name: writing.as_documents(documents)}
    paths = writing.save(out, files | (writing.agents_image_files(image) if deployment.has_python else {}))
    return {
        "files": list(map(str, paths)),
        "pools": {agent_id: pool.name for pool in deployment.pools for agent_id in pool.agent_ids},
        "image": image,
        "files_url": deployment.files_url,
        "secrets": deployment.secrets,
        "secrets_file": str(out / ".env"),
        "commands": then,
        "warnings": deployment.warnings,
    }


def _show(report: dict[str, Any]) -> None:
    say(f"Wrote {', '.join(report['files'])}.")
    for agent_id, pool in report["pools"].items():
        say(f"  {agent_id} is served by {pool}", "dim")
    if not report["files_url"]:
        say("  Tasks cannot carry files. To allow that, add --files s3://BUCKET, or --files volume.", "dim")
    for warning in report["warnings"]:
        say(warning, "yellow")
    say(f"\n1. In Reach's own source folder: docker build -t {report['image']} -f deploy/Dockerfile .")
    say(f"2. Set these in {report['secrets_file']}; `openssl rand -hex 24` makes a good password:")
    say("\n".join(f"     {name}=" for name in report["secrets"]))
    say("3. " + "\n   ".join(report["commands"]))
