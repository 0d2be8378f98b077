"""Downloads that are kept only when their checksum is right."""

from collections.abc import Callable
from pathlib import Path

from kinbench.errors import KinbenchError
from kinbench.files import replacing
from kinbench.progress import say

TIMEOUT_SECONDS = 60


def download(url: str, target: Path, checksum: Callable[[Path], str], expected: str) -> None:
    import pooch

    say(f"Downloading {url}")
    with replacing(target) as scratch:
        try:
            pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, str(scratch), None)
        except OSError as error:
            raise KinbenchError(
                f"Could not download {url} ({type(error).__name__}). "
                f"Try again, or fetch it yourself and save it as {target}."
            ) from error
        if (found := checksum(scratch)) != expected:
            raise KinbenchError(
                f"{url} arrived cut off or changed (checksum {found}, not {expected}). "
                "Nothing was kept; try again."
            )
