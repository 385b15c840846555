"""Writing a file or a folder so that it appears whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from breakeven.errors import InputError


@contextmanager
def drafting(output: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, which atomically replaces `output` if the block ends without an error."""
    try:
        target = Path(output).resolve()
        # Beside the target, because only a rename within one file system is atomic.
        folder = target.parent / f".breakeven-{secrets.token_hex(8)}"
        with ExitStack() as cleanup:
            # Registered first, so that a signal which arrives just as the folder is made cannot leave it behind.
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            folder.mkdir(0o700)
            yield (draft := folder / "draft")
            if draft.is_file():
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(
            f"cannot write {output}: {error.strerror or error}. Check that its folder exists, is writable and has room"
        ) from None
