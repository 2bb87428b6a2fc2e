import ast
import re
import sys
import tomllib

from support import ROOT


def imported_packages():
    for folder in ("irt_core", "flows", "schemas"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    yield node.module.partition(".")[0]


def test_every_imported_package_is_declared_with_a_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["dask"]]
    bounded = {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in requirements if ">=" in each}
    assert set(imported_packages()) - sys.stdlib_module_names - bounded == {"irt_core", "trendlink"}


def test_what_differs_on_windows_is_in_one_module():
    posix_only = re.compile(r"\bfcntl\b|\bchmod\(|\bchown\(|sys\.platform|os\.name\b|symlink|killpg|pass_fds")
    sources = (path for folder in ("irt_core", "flows", "schemas") for path in (ROOT / folder).rglob("*.py"))
    assert [path.name for path in sources if posix_only.search(path.read_text("utf-8"))] == ["system.py"]
