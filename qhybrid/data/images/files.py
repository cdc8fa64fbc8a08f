"""Discovery of image files in a directory tree, excluding duplicates and qhybrid's output."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from qhybrid.data.images.decoding import has_image_suffix
from qhybrid.errors import InputError
from qhybrid.utils.run_directories import RUN_FILE, RUNS_DIRECTORY, SEARCH_FILE, STUDY_FILE

MAX_FILE_COUNT = 2_000_000
_SYSTEM_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_RECORD_KEYS = {
    RUN_FILE: "recipe",
    SEARCH_FILE: "recipe",
    STUDY_FILE: "title",
    "ledger.json": "jobs",
}
_LOCK_NAMES = {".train.lock", ".search.lock", ".study.lock"}
_REPORT_PAGE, _REPORT_DIRECTORIES = "report.html", ("figures", "tables")
_REPORT_SIGNATURE = b'<link rel="icon" href="data:,">'


def is_system_name(name: str) -> bool:
    """Whether a file or directory is hidden, or is an operating system's metadata."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def find_output_names(directory: str, names: Sequence[str]) -> set[str]:
    """Return the `names` in `directory` that belong to a run, search, study or report."""
    name_set = set(names)
    if any(name in name_set and _is_record(Path(directory, name)) for name in _RECORD_KEYS):
        return name_set
    if _REPORT_PAGE in name_set and _is_report(Path(directory, _REPORT_PAGE)):
        return name_set & {_REPORT_PAGE, *_REPORT_DIRECTORIES}
    return name_set & _LOCK_NAMES  # A lock file is created before the record.


def _is_record(path: Path) -> bool:
    """Whether `path` contains a qhybrid record. A user's metadata may have the same file name."""
    try:
        content = json.loads(path.read_bytes())
        return isinstance(content["format"], int) and _RECORD_KEYS[path.name] in content
    except OSError, ValueError, KeyError, TypeError, RecursionError:
        return False


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _REPORT_SIGNATURE in file.read(4096)


@dataclass(eq=False)
class Directory:
    """A directory's entries in name order, without system files and qhybrid's output."""

    path: str
    real_path: str
    images: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    children: list[Directory] = field(default_factory=list)
    link_targets: dict[str, str] = field(default_factory=dict)
    has_output: bool = False

    @property
    def name(self) -> str:
        return Path(self.path).name

    def walk(
        self, select_children: Callable[[Directory], list[Directory]] = lambda node: node.children
    ) -> Iterator[Directory]:
        """Yield this directory and its descendants, depth first."""
        stack = [self]
        while stack:
            yield (directory := stack.pop())
            stack += reversed(select_children(directory))

    def contains_images(self) -> bool:
        """Whether this directory or a descendant has an image."""
        return any(directory.images for directory in self.walk())

    def resolve_image(self, file: str) -> str:
        """Return the real path of `file`, which is one of `images`."""
        return self.link_targets.get(file) or self.real_path + file[len(self.path) :]


def scan_directory(root: Path) -> Directory:
    """Read the tree under `root`. Symbolic links are followed, unless they form a cycle.

    Raises:
        InputError: If a directory cannot be read, or there are over `MAX_FILE_COUNT` entries.
    """
    tree, entry_count = Directory(str(root), os.path.realpath(root)), 0
    stack: list[tuple[Directory, tuple[Path, ...]]] = [(tree, ())]
    while stack:
        directory, ancestors = stack.pop()
        ancestors = (*ancestors, Path(directory.real_path))
        entry_count += _read_entries(directory, ancestors)
        require_file_limit(entry_count, root)
        stack += [(child, ancestors) for child in directory.children]
    for directory in reversed(list(tree.walk())):
        output_directories = {child for child in directory.children if _contains_only_output(child)}
        directory.children = [
            child for child in directory.children if child not in output_directories
        ]
        directory.has_output |= bool(output_directories)
    return tree


def require_file_limit(file_count: int, root: object) -> None:
    """Raise `InputError` if the `file_count` of `root` exceeds `MAX_FILE_COUNT`."""
    if file_count > MAX_FILE_COUNT:
        raise InputError(f"{root} contains over {MAX_FILE_COUNT:,} files, which is the limit.")


def _contains_only_output(directory: Directory) -> bool:
    return (
        directory.has_output or directory.name == RUNS_DIRECTORY.name
    ) and not directory.contains_images()


def _read_entries(directory: Directory, ancestors: Sequence[Path]) -> int:
    """Populate `directory`, and return its entry count."""
    try:
        with os.scandir(directory.path) as iterator:
            entries = {entry.name: entry for entry in iterator}
        output_names = find_output_names(directory.path, list(entries))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    directory.has_output = bool(output_names)
    for name in sorted(entries.keys() - output_names):
        if is_system_name(name) or name == "__pycache__":
            continue
        entry, path = entries[name], f"{directory.path}{os.sep}{name}"
        target = os.path.realpath(path) if entry.is_symlink() else None
        if Path(target).is_dir() if target else entry.is_dir():
            if not (target and any(ancestor.is_relative_to(target) for ancestor in ancestors)):
                real_path = target or str(Path(directory.real_path, name))
                directory.children.append(Directory(path, real_path))
        elif has_image_suffix(name):
            directory.images.append(path)
            if target:
                directory.link_targets[path] = target
        elif target and not Path(target).exists() and not Path(name).suffix:
            raise InputError(f"{path} links to {target}, which does not exist. Fix or remove it.")
        else:
            directory.other_files.append(path)
    return len(entries)


def find_images(path: Path, skipped_files: list[str]) -> list[str]:
    """Return the distinct images under `path`, and append its other files to `skipped_files`."""
    images: dict[str, str] = {}
    for directory in scan_directory(path).walk():
        skipped_files += directory.other_files
        for file in directory.images:
            images.setdefault(directory.resolve_image(file), file)
    require_images(len(images), path)
    return list(images.values())


def require_images(image_count: int, directory: object) -> None:
    """Raise `InputError` if the `image_count` of `directory` is 0."""
    if not image_count:
        raise InputError(f"{directory} contains no images. Expected files such as .png or .jpg.")


def format_path(path: str) -> str:
    """Replace the bytes of `path` that are not UTF-8, which could not be printed or saved."""
    return os.fsencode(path).decode(errors="replace")


def summarize_skipped_files(paths: Sequence[str], reason: str = "not images") -> tuple[str, ...]:
    """Return one note with the count of `paths` and an example, or none if `paths` is empty."""
    if not paths:
        return ()
    return (f"Files skipped, as {reason}: {len(paths):,}, such as {format_path(paths[0])}.",)
