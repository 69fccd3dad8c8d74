"""Write a file whole, or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pymc_decide.errors import TraceFileError


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """Yield the path of a draft beside ``path``, which takes its place once it is written."""
    try:
        target = Path(path).expanduser().resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as folder:
            yield (draft := Path(folder) / "draft")
            # Without this, a crash could keep the name and lose the content.
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
    except (OSError, TypeError, ValueError) as error:
        raise TraceFileError(
            f"{path} could not be written, and any file there is unchanged: {error}"
        ) from error
