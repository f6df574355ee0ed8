"""Versioned safetensors files, for galleries and for whatever is built on the ops."""

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

FilePath = str | os.PathLike[str]


class FileFormat(NamedTuple):
    """One kind of file. Its metadata holds `format = "hsface-<kind>"` and `version`."""

    kind: str
    version: str

    @property
    def marks(self) -> dict[str, str]:
        """The metadata by which a file of this kind and version is known."""
        return {"format": f"hsface-{self.kind}", "version": self.version}

    def recognise(self, path: FilePath, metadata: Mapping[str, str]) -> None:
        """Raise ValueError unless the metadata of the file at `path` has the `marks`."""
        if metadata.get("format") != self.marks["format"]:
            raise ValueError(f"{path} is not a {self.kind} file")
        if (found := str(metadata.get("version"))) != self.version:
            newer = found.isdecimal() and (len(found), found) > (len(self.version), self.version)
            advice = "upgrade hsface-kernels" if newer else "make the file again"
            raise ValueError(
                f"{path} has {self.kind} format version {found}, "
                f"but this release reads version {self.version}: {advice}"
            )

    def write(self, path: FilePath, tensors: Mapping[str, Tensor], **metadata: str) -> None:
        """Replace the file in one step, so that a crash leaves the old one whole. Mode 0600."""
        from safetensors.torch import save_file

        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        with replacing(path) as draft:
            save_file(plain, draft, metadata | self.marks)

    def read(self, path: FilePath) -> tuple[dict[str, Tensor], dict[str, str]]:
        """The tensors, mapped copy-on-write, and the metadata.

        Raises ValueError for a file that is damaged, of another kind, or of another version.
        """
        from safetensors import SafetensorError, safe_open

        open(path, "rb").close()  # safetensors' own errors do not name the path or the cause
        try:
            with safe_open(path, framework="pt") as file:
                metadata, names = file.metadata() or {}, file.keys()
                self.recognise(path, metadata)
                return {name: file.get_tensor(name) for name in names}, metadata
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged or not a {self.kind} file: {error}") from error


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """A private draft, which takes the place of `path` if the block ends well."""
    target = Path(path).resolve()
    if target.is_dir():  # known now, not after hours of writing
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if target.exists() and not target.is_file():  # a rename would destroy a device or a pipe
        raise ValueError(f"{path} is not an ordinary file")
    with contextlib.ExitStack() as stack:
        with without_stale_drafts(target) as prefix:
            folder = stack.enter_context(tempfile.TemporaryDirectory("", prefix, target.parent))
            fcntl.flock(stack.enter_context(_opened(Path(folder))), fcntl.LOCK_EX)
        draft = Path(folder, "draft")
        draft.touch(0o600)
        yield draft
        draft.chmod(0o600)
        with _opened(draft) as descriptor:
            os.fsync(descriptor)
        draft.replace(target)
    with _opened(target.parent) as descriptor:
        os.fsync(descriptor)


@contextlib.contextmanager
def without_stale_drafts(target: Path) -> Iterator[str]:
    """Delete the drafts that killed writers left for `target`. Gives the prefix of their folders.

    A writer holds a lock on its folder, and the system frees a dead process's locks. No other
    sweep runs during the block, so a new folder can be made and locked there.
    """
    prefix = f".draft-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"
    with _opened(target.parent) as parent:
        fcntl.flock(parent, fcntl.LOCK_EX)
        try:
            for old in target.parent.glob(f"{prefix}*"):
                with contextlib.suppress(OSError), _opened(old) as descriptor:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(old)
            yield prefix
        finally:
            fcntl.flock(parent, fcntl.LOCK_UN)  # closing is not enough if another thread forked


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    """A descriptor of a file or a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
