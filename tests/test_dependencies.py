"""What the source imports is declared, and not merely installed along with something else."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions, version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [ROOT / each for each in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]
GROUPS = [PYPROJECT["project"]["dependencies"], *PYPROJECT["project"]["optional-dependencies"].values()]
DECLARED = {canonicalize_name(each.name): each for group in GROUPS for each in map(Requirement, group)}


def imported():
    for path in (path for package in PACKAGES for path in package.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    providers = packages_distributions()
    foreign = set(imported()) - sys.stdlib_module_names - {package.name for package in PACKAGES}
    assert "celery" in foreign
    assert {name for name in foreign if not DECLARED.keys() & map(canonicalize_name, providers.get(name, ()))} == set()


@pytest.mark.parametrize("name", ["celery", "kombu", "flower"])
def test_a_package_whose_internals_are_used_is_capped_at_the_tested_minor_version(name):
    tested, allowed = Version(version(name)), DECLARED[name].specifier
    assert tested in allowed and f"{tested.major}.{tested.minor + 1}.0" not in allowed
