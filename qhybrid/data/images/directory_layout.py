"""Classification of a dataset's directories as splits, classes, wrappers or annotations."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from qhybrid.data.images.files import Directory, format_path
from qhybrid.data.labels import normalize_class_name
from qhybrid.errors import InputError

_SPLIT_WORDS = {
    "train": "train|training|trainval",
    "validation": "val|valid|validation",
    "test": "test|testing",
}
_GENERIC_WORDS = "set|data|dataset|split|images?|imgs?|pics|pictures|photos|files|samples"
_ANNOTATION_NAME = re.compile(
    r"((train|val|test)[a-z]* ?)?(annotations?|labels|ground ?truths?|gt|segmentations?|masks?)"
)
_IMAGES_NAME = re.compile(r"(jpeg ?)?(images?|imgs?)")
_MASK_SUFFIX = re.compile(r"[ _-](mask|segmentation|gt)([ _-]?\d+)?$", re.IGNORECASE)

type LabeledDirectories = list[tuple[str, Directory]]


@dataclass
class DirectoryLayout:
    """Each split's class names and class directories, and the files that were skipped."""

    splits: dict[str, LabeledDirectories] = field(default_factory=dict)
    skipped_files: list[str] = field(default_factory=list)
    annotation_files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def select_children(self, directory: Directory) -> list[Directory]:
        """Return the children of a directory inside a class, except annotation directories."""
        annotations = [child for child in directory.children if _has_annotation_name(child)]
        siblings = [child for child in directory.children if child not in annotations]
        if not annotations or _has_mask_category(siblings):
            return directory.children
        if not directory.images and not any(child.contains_images() for child in siblings):
            return directory.children
        self._skip_annotations(annotations)
        return siblings

    def select_images(self, directory: Directory) -> list[str]:
        """Return the images of `directory`, except masks, such as scan_mask.png for scan.png."""
        stems = [file.rpartition(".")[0] for file in directory.images]
        stem_set, images = set(stems), list[str]()
        for file, stem in zip(directory.images, stems, strict=True):
            suffix = _MASK_SUFFIX.search(stem, max(len(stem) - 20, 0))
            is_mask = suffix and stem[: suffix.start()] in stem_set
            (self.annotation_files if is_mask else images).append(file)
        return images

    def _skip_annotations(self, annotations: list[Directory]) -> None:
        for annotation in annotations:
            for directory in annotation.walk():
                self.annotation_files += directory.images + directory.other_files

    def list_subdirectories(self, parent: Directory) -> list[Directory]:
        """Return the children of `parent`, above the class level, except annotations."""
        if parent.images:
            raise InputError(
                f"{parent.images[0]} has no class. Move each image to a directory named for its "
                "class."
            )
        self.skipped_files += parent.other_files
        candidates = [child for child in parent.children if _has_annotation_name(child)]
        siblings = [child for child in parent.children if child not in candidates]
        annotations = [child for child in candidates if _is_annotation(child, siblings)]
        self._skip_annotations(annotations)
        if not (children := [child for child in parent.children if child not in annotations]):
            raise InputError(
                f"{parent.path} has no class directories. Expected one for each class."
            )
        return children

    def unwrap_directories(
        self, parent: Directory, classes: frozenset[str] = frozenset()
    ) -> list[Directory]:
        """Like `list_subdirectories`, but descend into a sole child not named in `classes`."""
        children = self.list_subdirectories(parent)
        while (
            len(children) == 1 and normalize_class_name(children[0].name).casefold() not in classes
        ):
            if (wrapper := children[0]).images or not wrapper.children:
                break
            self.notes.append(f"Read the directories inside {format_path(wrapper.path)}.")
            children = self.list_subdirectories(wrapper)
        return children


def find_layout(root: Directory) -> DirectoryLayout:
    """Find the splits and classes under `root`.

    Raises:
        InputError: If the names and the structure allow more than one interpretation.
    """
    layout = DirectoryLayout()
    children = layout.unwrap_directories(root)
    if _is_split_level(children):
        splits = _assign_splits(children)
        train_directories = layout.unwrap_directories(splits.pop("train"))
        classes = frozenset(
            normalize_class_name(child.name).casefold() for child in train_directories
        )
        directories_by_split = {"train": train_directories} | {
            split: layout.unwrap_directories(directory, classes)
            for split, directory in splits.items()
        }
        layout.splits = {
            split: _label_directories(class_directories)
            for split, class_directories in directories_by_split.items()
        }
    elif all(_contains_splits(child) for child in children):
        splits_by_class = [_assign_splits(layout.list_subdirectories(child)) for child in children]
        for split in _SPLIT_WORDS:
            if class_directories := [
                (normalize_class_name(child.name), splits[split])
                for child, splits in zip(children, splits_by_class, strict=True)
                if split in splits
            ]:
                layout.splits[split] = class_directories
    else:
        _require_unambiguous_classes(children)
        layout.splits = {"train": _label_directories(children)}
    _match_letter_case(layout.splits)
    return layout


def _label_directories(directories: list[Directory]) -> LabeledDirectories:
    return [(normalize_class_name(directory.name), directory) for directory in directories]


def _normalize_name(directory: Directory) -> str:
    """Return the name as space-separated lower-case words: "train images" for TrainImages_2."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", directory.name))
    return " ".join(words).lower()


def _find_split(directory: Directory) -> str | None:
    """Return the split that a word of the name indicates, as in val, TestImages or seg_train."""
    for split, words in _SPLIT_WORDS.items():
        if re.search(rf"\b({words})({_GENERIC_WORDS})?\b", _normalize_name(directory)):
            return split
    return None


def _has_exact_split_name(directory: Directory) -> bool:
    """Whether the name denotes only a split, unlike "bullet train" or "test tube"."""
    words = "|".join(_SPLIT_WORDS.values())
    pattern = rf"(({_GENERIC_WORDS}) ?)?(({words}) ?)+({_GENERIC_WORDS})?"
    return re.fullmatch(pattern, _normalize_name(directory)[:64]) is not None


def _is_split_level(directories: list[Directory]) -> bool:
    candidate_splits = [directory for directory in directories if _find_split(directory)]
    exact_splits = [directory for directory in candidate_splits if _has_exact_split_name(directory)]
    # "train" can be a class, like "bus". It then contains images instead of class directories.
    return (
        len(candidate_splits) == len(directories)
        or len({_find_split(directory) for directory in exact_splits}) > 1
        or any(
            not directory.images
            and (directory in exact_splits or _find_split(directory) == "train")
            for directory in candidate_splits
        )
    )


def _contains_splits(directory: Directory) -> bool:
    """Whether `directory` is a class that contains splits, as in cat/train and cat/test."""
    splits = {_find_split(child) for child in directory.children}
    return (
        not directory.images
        and "train" in splits
        and len(splits) > 1
        and all(map(_has_exact_split_name, directory.children))
    )


def _assign_splits(directories: list[Directory]) -> dict[str, Directory]:
    splits = {_find_split(directory): directory for directory in directories}
    if "train" not in splits:
        names = ", ".join(directory.name for directory in directories[:6])
        raise InputError(
            f"{Path(directories[0].path).parent} has {names}, and no train directory. Name the "
            "splits train, val and test, or rename the class that is named like a split."
        )
    for directory in directories:
        if (split := _find_split(directory)) is None or splits[split] is not directory:
            raise InputError(
                f"{directory.path} is a sibling of {splits['train'].name}, where only one val and "
                "one test directory are allowed. Move it into one of them, or out of the dataset."
            )
    return {split: splits[split] for split in _SPLIT_WORDS if split in splits}


def _require_unambiguous_classes(directories: list[Directory]) -> None:
    for directory in directories if len(directories) > 2 else ():  # Allows "control" and "test".
        if _has_exact_split_name(directory) and _find_split(directory) != "train":
            raise InputError(
                f"{directory.path} is named like a split, but its siblings are class directories. "
                "Move it out of the dataset, or rename it if it is a class."
            )
    inner_names = [
        sorted(
            child.name.casefold() for child in parent.children if not _has_annotation_name(child)
        )
        for parent in directories
    ]
    common_names = inner_names[0]
    if (
        min(len(directories), len(common_names)) > 1
        and all(names == common_names for names in inner_names)
        and not any(directory.images for directory in directories)
        and not all(re.fullmatch(r"(19|20)\d\d[\d_.-]*", name) for name in common_names)  # dates
    ):
        first, second = directories[:2]
        raise InputError(
            f"{first.path} and {second.name} contain the same directories, such as "
            f"{common_names[0]} and {common_names[1]}, so either level could be the classes. If "
            f"{first.name} and {second.name} are splits, name them train, val or test. If they are "
            "classes, rename one of the inner directories."
        )


def _has_annotation_name(directory: Directory) -> bool:
    return _ANNOTATION_NAME.fullmatch(_normalize_name(directory)) is not None


def _has_mask_category(directories: list[Directory]) -> bool:
    """Whether a name such as no_mask indicates that its sibling "mask" is a class."""
    return any("mask" in directory.name.lower() for directory in directories)


def _is_annotation(candidate: Directory, siblings: list[Directory]) -> bool:
    """Whether `candidate`, which has an annotation name, is not a class like its `siblings`."""
    if not candidate.contains_images():
        return True
    if not siblings or _has_mask_category(siblings):
        return False
    if all(
        _IMAGES_NAME.fullmatch(_normalize_name(sibling)) or _has_exact_split_name(sibling)
        for sibling in siblings
    ):
        return True
    stems = _collect_stems([candidate])
    mirrors_classes = {child.name for child in candidate.children} & {
        sibling.name for sibling in siblings
    }
    if not mirrors_classes and 2 * len(stems & _collect_stems(siblings)) > len(stems):
        raise InputError(
            f"{candidate.path} could be a class, or annotations of the images with the same names "
            "in its sibling directories. Move it out of the dataset, or rename it if it is a class."
        )
    return bool(mirrors_classes)


def _collect_stems(roots: list[Directory]) -> set[str]:
    files = (file for root in roots for directory in root.walk() for file in directory.images)
    return {_MASK_SUFFIX.sub("", Path(file).stem) for file in files}


def _match_letter_case(splits: dict[str, LabeledDirectories]) -> None:
    """Replace each class name in `splits` by its spelling in the training split."""
    spellings: dict[str, dict[str, Directory]] = defaultdict(dict)
    for label, directory in splits["train"]:
        spellings[label.casefold()][label] = directory
    for variants in spellings.values():
        # In a character dataset, A and a are different classes.
        if len(variants) > 1 and len(min(variants)) > 2:
            first, second, *_ = variants.values()
            raise InputError(
                f"{first.path} and {second.path} differ only in letter case. Merge them, or "
                "rename one if they are different classes."
            )
    for directories in splits.values():
        for index, (label, directory) in enumerate(directories):
            if len(variants := spellings.get(label.casefold(), {})) == 1:
                directories[index] = min(variants), directory
