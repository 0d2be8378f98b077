"""Writes a site over an earlier one: its stale files go, and files that are not its own stay."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kinbench.errors import KinbenchError
from kinbench.files import write_text

MANIFEST = "site-files.json"
# The first release kept no list of its pages. Each had this.
_OLD_PAGES = {
    "index.html": "<title>kinbench leaderboard</title>",
    "entries/*.html": '<p><a href="../index.html">Leaderboard</a></p>',
}


def replace_site(out: Path, files: Mapping[str, bytes]) -> None:
    if out.exists() and not out.is_dir():
        raise KinbenchError(f"{out} is a file. Give --out the name of a folder for the site.")
    present = (
        {
            (folder / name).relative_to(out).as_posix()
            for folder, _, names in out.walk()
            for name in names
        }
        if out.is_dir()
        else set()
    )
    # Only files found in the folder count, so a list cannot name one elsewhere.
    own = present & _listed(out)
    if foreign := sorted((present - own) & set(files)):
        raise KinbenchError(
            f"{out / foreign[0]} is not from an earlier site, and would be overwritten. Move it, "
            "or choose another --out."
        )
    # If this build is interrupted, the next one still knows every file.
    _write_list(out, own | set(files))
    for name in own:
        (out / name).unlink()
    for folder in {Path(name).parent for name in files}:
        (out / folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (out / name).write_bytes(content)
    for folder in {Path(name).parent for name in own} - {Path()}:
        with suppress(OSError):
            (out / folder).rmdir()
    _write_list(out, set(files))


def _listed(out: Path) -> set[str]:
    if not (out / MANIFEST).exists():
        return {
            file.relative_to(out).as_posix()
            for pattern, sign in _OLD_PAGES.items()
            for file in out.glob(pattern)
            if file.is_file() and sign.encode() in file.read_bytes()
        }
    try:
        return set(json.loads((out / MANIFEST).read_bytes())["files"])
    except (ValueError, KeyError, TypeError) as error:
        raise KinbenchError(
            f"{out / MANIFEST} is not a site's list of files. Choose another --out."
        ) from error


def _write_list(out: Path, names: set[str]) -> None:
    write_text(out / MANIFEST, json.dumps({"files": sorted(names)}, indent=0) + "\n")
