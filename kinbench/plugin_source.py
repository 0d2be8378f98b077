"""Finds the source code behind a plugin, and keeps the code that runs the same as the code found.

A run's key covers this code, so a file that is edited while Python runs must not slip past it.
"""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from unittest.mock import patch

from kinbench.files import digest_of

# kinbench and the libraries that it stands on are no plugin's own code.
_NOT_PLUGIN_CODE = {
    *("kinbench", "cv2", "fairlearn", "filelock", "matplotlib", "numpy", "onnx", "onnxruntime"),
    *("pandas", "PIL", "pyarrow", "pydantic", "safetensors", "scipy", "sklearn", "torch"),
    *("optuna", "timm", "torchvision", "transformers"),
    *sys.stdlib_module_names,
}
LONE_FILE_PREFIX = "kinbench_file_"
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}

# The content of source files, by path.
type Sources = Mapping[str, bytes]

_pinned: dict[str, bytes] = {}
# For each top-level module that a plugin has imported: what it and its own imports held then.
_imported: dict[str, Sources] = {}
_plugin_folders: set[str] = set()


def sources_of(plugin: type) -> Sources:
    """The packages of a class and of its bases, and all that they import in turn."""
    return _read(_with_imports(_packages_of(plugin)).values())


@cache
def harness_sources() -> Sources:
    return _read([_files_of("kinbench")])


def digest(sources: Sources) -> str:
    """It leaves out the paths, so a plugin is the same plugin in any folder."""
    return digest_of(sorted(hashlib.sha256(content).hexdigest() for content in sources.values()))


def compiled(path: str) -> CodeType:
    """Compiled afresh: cached bytecode misses an edit of equal length within the same second."""
    return compile(_content(path), path, "exec", dont_inherit=True)


@contextmanager
def pinned(sources: Sources) -> Iterator[None]:
    """Within this, Python imports these files as they were, not as they are."""
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        return compiled(loader.path) if loader.path in _pinned else usual(loader, name)

    with patch.dict(_pinned, sources), patch.object(SourceFileLoader, "get_code", get_code):
        yield


def activate(plugin: type) -> None:
    """Let it import its own helpers from now on, and note what they hold."""
    if plugin.__module__.startswith(LONE_FILE_PREFIX):
        import_from(Path(sys.modules[plugin.__module__].__file__ or "").parent)
    for name in _with_imports(_packages_of(plugin)):
        if name not in _imported and not name.startswith(LONE_FILE_PREFIX):
            _imported[name] = _read(_with_imports([name]).values())


def import_from(folder: Path) -> None:
    """Let a lone file import its neighbours, even where another's neighbours have their names."""
    _plugin_folders.update({str(folder)} - set(sys.path))
    sys.path[:] = [each for each in sys.path if each not in _plugin_folders]
    sys.path += sorted(_plugin_folders, key=lambda each: each != str(folder))
    forget_stale(folder)


def forget_stale(folder: Path | None = None) -> None:
    """Make Python import again what has been edited, or what `folder` has its own version of."""
    importlib.invalidate_caches()
    for name, sources in list(_imported.items()):
        neighbour = PathFinder.find_spec(name, [str(folder)] if folder else [])
        edited = [
            path for path in sources if not Path(path).exists() or _content(path) != sources[path]
        ]
        for path in edited:
            Path(importlib.util.cache_from_source(path)).unlink(missing_ok=True)
        if edited or (neighbour and neighbour.origin and neighbour.origin not in sources):
            del _imported[name]
            for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[loaded]


def _content(path: str) -> bytes:
    return _pinned[path] if path in _pinned else Path(path).read_bytes()


def _read(files: Iterable[list[Path]]) -> Sources:
    return {str(file): _content(str(file)) for each in files for file in each}


def _packages_of(plugin: type) -> set[str]:
    return {base.__module__.partition(".")[0] for base in plugin.__mro__}


def _files_of(name: str) -> list[Path]:
    if module := sys.modules.get(name):
        folders, file = getattr(module, "__path__", None), getattr(module, "__file__", None)
    elif spec := importlib.util.find_spec(name):
        folders, file = spec.submodule_search_locations, spec.origin
    else:
        return []
    found = [each for folder in folders or () for each in Path(folder).rglob("*.py")]
    return [each for each in found or [Path(file or "")] if each.is_file()]


def _with_imports(roots: Iterable[str]) -> dict[str, list[Path]]:
    """The files of each top-level module. An installed library counts, but not what it imports."""
    found: dict[str, list[Path]] = {}
    waiting = set(roots := set(roots))
    while waiting := waiting - _NOT_PLUGIN_CODE - set(found):
        name = waiting.pop()
        found[name] = files = _files_of(name)
        if name in roots or not any(_INSTALL_FOLDERS.intersection(file.parts) for file in files):
            waiting.update(*(_imports_in(_content(str(file))) for file in files))
            # These catch a module whose name is worked out while the plugin runs.
            values = vars(sys.modules[name]).values() if name in sys.modules else ()
            modules = (value.__name__ for value in values if isinstance(value, ModuleType))
            waiting.update(module.partition(".")[0] for module in modules)
    return found


@cache
def _imports_in(source: bytes) -> set[str]:
    """The top-level names in import statements, and in calls such as `import_module("name")`."""
    names = []
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                names += [alias.name for alias in aliases]
            case ast.ImportFrom(str(module), _, 0):
                names.append(module)
            case ast.Call(function, [ast.Constant(str(module)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    names.append(module)
    return {name.partition(".")[0] for name in names} - {""}
