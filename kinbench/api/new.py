"""`kinbench new`"""

import re
from pathlib import Path

from jinja2 import Environment, PackageLoader

from kinbench import registry
from kinbench.errors import KinbenchError
from kinbench.files import write_text

# kinbench's own packages, and what would make a class named as a keyword.
_RESERVED = ("baselines", "protocols", "none", "true", "false")


def new(name: str, *, protocol: bool = False, out: str | Path = ".") -> Path:
    """Write an installable package that holds a working method, or protocol, and a test of it.

    Args:
        name: The plugin's name, in lower-case words and hyphens.
        protocol: Whether to write a protocol in place of a method.
        out: Where to put the package's folder.

    Returns:
        The package's folder.

    Example:
        >>> folder = kinbench.new("my-idea")
        >>> sorted(path.name for path in folder.iterdir())
        ['pyproject.toml', 'src', 'tests']
    """
    kind: registry.Kind = "protocol" if protocol else "method"
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise KinbenchError(
            f"'{name}' will not do as a name. Use lower-case words and hyphens, as in my-{kind}."
        )
    package = "kinbench_" + name.replace("-", "_")
    if name in (*_RESERVED, *(each.name for each in registry.installed(kind))):
        raise KinbenchError(f"The name '{name}' is taken. Choose another.")
    folder = Path(out).expanduser() / name
    if folder.exists():
        raise KinbenchError(f"{folder} exists already. Choose another name or --out.")
    files = {
        "pyproject.toml": "pyproject.toml",
        f"src/{package}/__init__.py": f"{kind}.py",
        f"tests/test_{kind}.py": f"test_{kind}.py",
    }
    templates = Environment(
        loader=PackageLoader("kinbench.api", "scaffold"), keep_trailing_newline=True
    )
    values = {
        "name": name,
        "kind": kind,
        "package": package,
        "class_name": re.sub("[-_]", "", name.title()),
    }
    for file, template in files.items():
        write_text(folder / file, templates.get_template(f"{template}.jinja").render(values))
    return folder
