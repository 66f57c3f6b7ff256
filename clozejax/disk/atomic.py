"""Replaces a file or a folder so that, whenever the process ends, the old or the new is whole.

A target that is a link is followed, and stays a link. A link inside a folder is never written
through. Whether a file may be replaced is for `ownership` to say.
"""

import contextlib
import os
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from clozejax.disk.json_text import json_text
from clozejax.disk.links import check_no_links
from clozejax.disk.locks import exclusive, flock
from clozejax.disk.nfs import refresh
from clozejax.disk.ownership import json_object
from clozejax.disk.paths import copy, files_in, followed, is_remote, remove_folder, stays_inside
from clozejax.disk.privacy import make_private, private_umask
from clozejax.errors import InputError, RunError

# Inside a folder that is being replaced: who made it, the new files, and the plan to move them in.
_SWAP, _SIGNATURE, _NEW, _PLAN = ".clozejax-swap", "signature", "new", "plan.json"
_SIGNED = b"clozejax is replacing the files of the folder above.\n"
_QUIET_SECONDS = 0.25


def _fsync(file: Path) -> None:
    """Flushes a file, so that a power cut cannot leave the new name without the new contents."""
    with file.open("rb") as opened:
        os.fsync(opened.fileno())


@contextlib.contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yields a local file to write, which is moved to `path` once it is complete."""
    if is_remote(path):
        # An object in a bucket appears only once it is whole.
        with tempfile.TemporaryDirectory(prefix="clozejax-") as folder:
            yield (partial := Path(folder, path.name))
            copy(partial, path)
        return
    path = followed(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".clozejax-{uuid.uuid4().hex}")
    try:
        if path.is_file():
            # No more readable than the file that it replaces.
            partial.touch(mode=path.stat().st_mode & 0o666 | 0o600)
        yield partial
        _fsync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    with replacing_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, values: object) -> None:
    write_atomically(path, json_text(values, indent=2) + "\n")


def _has_swap(folder: Path) -> bool:
    """Returns whether the folder holds a swap folder that clozejax made."""
    swap = folder / _SWAP
    if not swap.is_dir():
        return False
    signed = (swap / _SIGNATURE).read_bytes() if (swap / _SIGNATURE).is_file() else b""
    # A kill may come before it is signed, and then it holds nothing.
    return signed == _SIGNED or (not signed and {x.name for x in swap.iterdir()} <= {_SIGNATURE})


def current(folder: Path) -> Path:
    """Returns where to read a folder that `replacing_folder` writes.

    That is the folder itself, unless a kill came while the new files were being moved in.
    """
    return folder / _SWAP / _NEW if (folder / _SWAP / _PLAN).is_file() else folder


def _link_or_copy(source: Path, target: Path) -> None:
    """Puts a file at `target`. The source stays, since readers use it until the swap ends."""
    if is_remote(target):
        return copy(source, target)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:  # Another file system, or one without hard links.
        target.touch(mode=source.stat().st_mode & 0o666)
        shutil.copyfile(source, target)
        _fsync(target)


def _remove(folder: Path, name: str) -> None:
    """Removes a file from `folder`, and any subfolders that this leaves empty."""
    (folder / name).unlink(missing_ok=True)
    if not is_remote(folder):
        with contextlib.suppress(OSError):  # At the first that is not empty.
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()


def _read_plan(folder: Path) -> tuple[list[str], list[str]]:
    """Returns the names of the new files and of the obsolete ones.

    The plan is checked first, since the folder may have come from anyone.
    """
    plan = json_object(folder / _SWAP / _PLAN)
    new, obsolete = plan.get("new"), plan.get("obsolete")
    if not (
        isinstance(new, list)
        and isinstance(obsolete, list)
        and all(isinstance(name, str) and stays_inside(name) for name in new + obsolete)
        and new
        and sorted(new) == files_in(folder / _SWAP / _NEW)
    ):
        raise InputError(
            f"{folder / _SWAP} holds a plan that clozejax did not write. Remove that folder, or "
            "choose a new one."
        )
    check_no_links(folder, new + obsolete)
    return new, obsolete


def _apply_plan(folder: Path, source: Path) -> None:
    """Moves the new files in, if there is a plan to do so. Doing it twice does no harm."""
    if (path := folder / _SWAP / _PLAN).is_file():
        new, obsolete = _read_plan(folder)
        # Other programs know of no plan, and must not take a mixture for a whole.
        (folder / new[-1]).unlink(missing_ok=True)
        for name in obsolete:
            _remove(folder, name)
        for name in new:
            _link_or_copy(source / name, folder / name)
        path.unlink()


def _clear_swap(swap: Path) -> None:
    """Empties the swap folder of everything but its signature."""
    for entry in swap.iterdir():
        if entry.is_dir():
            remove_folder(entry)
        elif entry.name != _SIGNATURE:
            entry.unlink()


@contextlib.contextmanager
def _swapping(folder: Path) -> Iterator[Path]:
    """Yields an empty local folder for the new files, after finishing any earlier swap."""
    swap, existed = folder / _SWAP, folder.exists()
    with contextlib.ExitStack() as stack:
        if is_remote(folder):
            (swap / _SIGNATURE).write_bytes(_SIGNED)
            staging = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="clozejax-")))
        else:
            swap.mkdir(parents=True, exist_ok=True)
            signature = stack.enter_context((swap / _SIGNATURE).open("ab", buffering=0))
            try:
                flock(signature, wait=False)
            except BlockingIOError:
                raise InputError(f"Another command is writing {folder}.") from None
            signature.write(_SIGNED[signature.tell() :])
            staging = swap / _NEW
        try:
            _apply_plan(folder, swap / _NEW)
            _clear_swap(swap)
            staging.mkdir(exist_ok=True)
            yield staging
        finally:
            if not (swap / _PLAN).exists():
                _clear_swap(swap)
                (swap / _SIGNATURE).unlink()
                stack.close()
                if not is_remote(folder):
                    with contextlib.suppress(OSError):
                        swap.rmdir()
                        if not existed:
                            folder.rmdir()  # This succeeds only if nothing was written.


def _replaceable_files(folder: Path, written: Callable[[Path], Collection[str]]) -> Collection[str]:
    """Lists the files in `folder` that clozejax wrote, and refuses a folder of other things."""
    if not folder.exists():
        return ()
    check_no_links(folder, [_SWAP])
    if folder.is_dir() and (_has_swap(folder) or not (folder / _SWAP).exists()):
        ours = written(current(folder))
        if ours or _has_swap(folder) or not any(folder.iterdir()):
            return ours
    raise InputError(f"{folder} exists and holds something else. Choose a new folder.")


def _check_not_in_the_way(folder: Path, names: Collection[str], ours: Collection[str]) -> None:
    """Refuses to write `names` where that would replace something that is not in `ours`."""
    for name in sorted(names):
        path = folder / name
        if path.is_dir() or (name not in ours and path.exists()):
            blocking = [path]
        else:
            parents = (folder / parent for parent in Path(name).parents[:-1])
            blocking = [parent for parent in parents if parent.is_file()]
        if blocking:
            raise InputError(
                f"{blocking[0]} is in the way, and clozejax did not write it. Move it, or choose a "
                "new folder."
            )


@contextlib.contextmanager
def replacing_folder(
    folder: Path,
    marker: str,
    written: Callable[[Path], Collection[str]],
    reserved: Collection[str] = (),
) -> Iterator[Path]:
    """Yields a local folder to fill, whose files then replace those that we wrote in `folder`.

    `written` lists the files that a folder's contents prove to be ours. All others stay. The file
    `marker` is moved in last, so a folder that has it is complete. No foreign file may have one of
    the `reserved` names, since it would be read as part of the result.
    """
    folder = followed(folder)
    ours, swap = _replaceable_files(folder, written), folder / _SWAP
    with _swapping(folder) as staging:
        yield staging
        new = sorted(files_in(staging), key=lambda name: name == marker)
        _check_not_in_the_way(folder, {*new, *reserved}, ours)
        check_no_links(folder, [*new, *ours])
        if is_remote(folder):
            copy(staging, swap / _NEW)
        else:
            for name in new:
                # Some libraries make their files private. The signature's mode is the umask's.
                with contextlib.suppress(PermissionError):
                    shutil.copymode(swap / _SIGNATURE, staging / name)
                _fsync(staging / name)
        try:
            write_json(swap / _PLAN, {"new": new, "obsolete": sorted({*ours} - {*new})})
            _apply_plan(folder, staging)
        except KeyboardInterrupt:
            _apply_plan(folder, staging)
            raise


def fill_once(
    folder: Path,
    fill: Callable[[Path], None],
    is_whole: Callable[[Path], bool],
    resumes: bool,
    private: bool,
) -> None:
    """Makes a local folder with `fill`. One thread, process or host makes it, and the others wait.

    With `resumes`, `fill` is given whatever an interrupted attempt left.
    """
    if private:
        # An earlier release left it open to all, or the same text was also in a public file.
        make_private(folder)
    if is_whole(folder):
        return
    partial = folder.with_name(f"{folder.name}.partial")
    with exclusive(folder.with_name(f"{folder.name}.lock")) as check_held:
        # Another host may have made either since this one looked.
        refresh(folder)
        refresh(partial)
        if is_whole(folder):
            return
        if not resumes:
            remove_folder(partial)
        partial.mkdir(exist_ok=True)
        if private:
            make_private(partial)
        # The umask is the whole process's, so other threads rely on the folder's being closed.
        sets_umask = private and threading.current_thread() is threading.main_thread()
        try:
            with private_umask() if sets_umask else contextlib.nullcontext():
                fill(partial)
        except OSError:
            check_held()
            if not resumes:  # The disk may be full, and what was written is of no use.
                shutil.rmtree(partial, ignore_errors=True)
            raise
        check_held()
        if private:
            make_private(partial)
        if folder.exists():
            for name in files_in(partial):
                with replacing_file(folder / name) as file:
                    _link_or_copy(partial / name, file)
            remove_folder(partial)
        else:
            partial.rename(folder)


@contextlib.contextmanager
def failures_of(folder: Path) -> Iterator[None]:
    """Turns any error into a short `RunError`, for libraries that report a full disk at length."""
    try:
        yield
    except Exception as error:
        raise RunError(f"Could not write {folder}: {' '.join(str(error).split()):.300}") from None


@contextlib.contextmanager
def written_by_threads(staging: Path) -> Iterator[None]:
    """After an error, waits until a library's threads have stopped writing to `staging`.

    Orbax raises at its first failed write, and gives no way to await the others. They would put
    files back into `staging` while it is being removed.
    """
    try:
        yield
    except BaseException:
        before = None
        while (now := list(os.walk(staging))) != before:
            before = now
            time.sleep(_QUIET_SECONDS)
        raise
