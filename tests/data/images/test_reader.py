"""Directories of images: their classes, splits and links."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from qhybrid import InputError
from qhybrid.data import load_dataset, load_splits
from qhybrid.data.images.reader import read_image_directory
from qhybrid.data.inputs import read_inputs
from qhybrid.recipe import Recipe
from qhybrid.reports.page import Page

SAVED_DIRECTORY = Path(__file__).parents[2] / "saved" / "format-1"


def save_image(path, size=(12, 10), color=50):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L" if isinstance(color, int) else "RGB", size, color).save(path)


def write_classes(root, classes=("cat", "dog"), image_count=3):
    for class_index, name in enumerate(classes):
        for k in range(image_count):
            save_image(root / name / f"{k}.png", color=10 * class_index + k)


def test_mixed_image_types_are_converted_and_other_files_skipped(tmp_path):
    write_classes(tmp_path, ("train", "bus 10", "bus 9"))
    grayscale = load_dataset(Recipe(dataset=tmp_path).data_config.source)
    assert (grayscale.classes, grayscale.train.pixels.shape) == (
        ("bus 10", "bus 9", "train"),
        (9, 1, 10, 12),
    )
    is_dark = grayscale.train.pixels[:, 0, 0, 0] < 10
    assert [grayscale.classes[k] for k in grayscale.train.labels[is_dark]] == ["train"] * 3

    save_image(tmp_path / "train" / "2024" / "photo.JPG", (400, 300), (255, 0, 0))
    for name in (".DS_Store", "train/Thumbs.db", "train/notes.txt", "__MACOSX/train/._0.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("not an image")
    mixed = load_dataset(Recipe(dataset=tmp_path).data_config.source)
    assert mixed.train.pixels.shape == (10, 3, 28, 28)
    np.testing.assert_allclose(
        mixed.train.pixels[[0, -1], :, 5, 5], [[10] * 3, [255, 0, 0]], atol=2
    )
    assert "as not images: 1, " in mixed.origin.notes[0]
    resized = load_dataset(Recipe(dataset=tmp_path, image_size=6).data_config.source)
    assert resized.train.pixels.shape == (10, 3, 6, 6)


def test_split_directories_define_splits(tmp_path):
    write_classes(tmp_path / "Train", image_count=4)
    write_classes(tmp_path / "validation_set", image_count=2)
    write_classes(tmp_path / "test", ["dog"], image_count=1)
    splits = load_splits(Recipe(dataset=tmp_path).data_config)
    assert (len(splits.train), len(splits.validation), splits.test.labels.tolist()) == (8, 4, [1])
    for extra_directory, message in (
        ("test/cow", "class 'cow', which no"),
        ("more/cat", "more is a sibling of Train"),
    ):
        save_image(tmp_path / extra_directory / "0.png")
        with pytest.raises(InputError, match=message):
            load_splits(Recipe(dataset=tmp_path).data_config)


@pytest.mark.parametrize(
    ("corrupt_dataset", "message"),
    [
        (lambda root: (root / "cat/1.png").write_bytes(b"\x89PNG"), r"Cannot read .*cat.1\.png"),
        (lambda root: (root / "cat/new.HEIC").write_bytes(b"..."), r"Cannot read .*new\.HEIC"),
        (lambda root: save_image(root / "unlabeled.png"), r"unlabeled\.png has no class"),
        (
            lambda root: save_image(root / "cow/only.png"),
            r"only\.png: the class 'cow' is too small",
        ),
        (lambda root: (root / "cow").mkdir(), "cow contains no images"),
        (lambda root: (root / "cat").rename(root / ".cat"), "only the class 'dog'"),
    ],
)
def test_unusable_image_or_class_is_rejected(tmp_path, corrupt_dataset, message):
    write_classes(tmp_path)
    corrupt_dataset(tmp_path)
    with pytest.raises(InputError, match=message):
        load_splits(Recipe(dataset=tmp_path).data_config)


def write_tree(root, directories):
    """Write three images in each of the comma-separated `directories`."""
    write_classes(root, directories.split(","))


def count_samples(dataset):
    splits = (dataset.train, dataset.validation, dataset.test)
    return tuple(len(split) if split else 0 for split in splits)


@pytest.mark.parametrize(
    ("directories", "classes", "counts"),
    [
        ("TrainImages/a,TrainImages/b,TestImages/a", "a,b", (6, 0, 3)),
        ("trainimages/a,trainimages/b,valimages/a", "a,b", (6, 3, 0)),
        ("trainval/a,trainval/b,test/a,test/b", "a,b", (6, 0, 6)),
        ("archive/photos/a,archive/photos/b", "a,b", (6, 0, 0)),
        ("archive/train/a,archive/train/b,archive/val/b", "a,b", (6, 3, 0)),
        ("seg_train/seg_train/a,seg_train/seg_train/b,seg_test/seg_test/b/1", "a,b", (6, 0, 3)),
        ("a/train,a/test,b/train,b/test", "a,b", (6, 0, 6)),
        ("train/Cat,train/Dog,test/cat,test/DOG", "Cat,Dog", (6, 0, 6)),
        ("A_,a_,b", "A_,a_,b", (9, 0, 0)),
        ("a/images,a/masks,b/images,b/masks", "a,b", (6, 0, 0)),
        ("a,a/Annotations,b", "a,b", (6, 0, 0)),
        ("images/a,images/b,masks/a,masks/b", "a,b", (6, 0, 0)),
        ("a,b,masks/a,masks/b", "a,b", (6, 0, 0)),
        ("train/a,train/b,test/a,train_masks/a", "a,b", (6, 0, 3)),
        ("mask,no_mask", "mask,no_mask", (6, 0, 0)),
        ("a,a/.ipynb_checkpoints,b,.ipynb_checkpoints", "a,b", (6, 0, 0)),
        ("bullet train,bus,test tube", "bullet train,bus,test tube", (9, 0, 0)),
        ("control,test", "control,test", (6, 0, 0)),
        ("a/2023,a/2024,b/2023,b/2024", "a,b", (12, 0, 0)),
        ("runs,swims", "runs,swims", (6, 0, 0)),
    ],
)
def test_layout_yields_expected_classes_and_splits(tmp_path, directories, classes, counts):
    write_tree(tmp_path, directories)
    dataset = read_image_directory(tmp_path, None)
    assert (",".join(dataset.classes), count_samples(dataset)) == (classes, counts)


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        ("learn/a,learn/b,test/a", "no train directory"),
        ("fold1/a,fold1/b,fold2/a,fold2/b", "either level could be the classes"),
        ("train,test,extra", "extra is a sibling of train"),
        ("a,b,test", "test is named like a split"),
        ("a,b,masks", "masks could be a class, or annotations"),
        ("Cat,cat,dog", "differ only in letter case"),
        ("images,masks", "only the class 'images'"),
    ],
)
def test_ambiguous_layout_is_rejected(tmp_path, directories, message):
    write_tree(tmp_path, directories)
    with pytest.raises(InputError, match=message):
        read_image_directory(tmp_path, None)


def test_mask_files_are_skipped_with_note(tmp_path):
    write_classes(tmp_path)
    for name in ("0_mask.png", "0_mask_1.png", "face_mask.png"):
        save_image(tmp_path / "cat" / name, color=255 if name[0] == "0" else 3)
    dataset = read_image_directory(tmp_path, None)
    assert dataset.train.pixels[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 10, 11, 12]
    assert "masks or annotations: 2, " in dataset.origin.notes[0]


def test_file_with_several_paths_is_read_once(tmp_path):
    root = tmp_path / "data"
    write_classes(root)
    expected = read_image_directory(root, None)
    (root / "dog").rename(tmp_path / "external")
    for link, target in (
        ("dog", "../external"),
        ("cat/cat", "."),
        ("cat/parent", ".."),
        ("data", "."),
        ("cat/copy.png", "1.png"),
        ("dog/loop", root / "dog"),
    ):
        (root / link).symlink_to(target)
    assert read_image_directory(root, None).compute_sha256() == expected.compute_sha256()
    assert len(read_inputs([root], (1, 10, 12), expected.origin).samples) == 6


@pytest.mark.parametrize(
    ("link", "target", "message"),
    [
        ("cat/more", "../dog", "the same file, in the classes 'cat' and 'dog'"),
        ("dog/more.png", "../cat/0.png", "the same file, in the classes 'cat' and 'dog'"),
        ("puppy", "dog", "the same file, in the classes 'dog' and 'puppy'"),
        ("cow", "unmounted", "which does not exist"),
    ],
)
def test_cross_class_or_dangling_link_is_rejected(tmp_path, link, target, message):
    write_classes(tmp_path)
    (tmp_path / link).symlink_to(target)
    with pytest.raises(InputError, match=message):
        read_image_directory(tmp_path, None)


def test_qhybrid_output_is_excluded_from_dataset(tmp_path):
    write_classes(tmp_path)
    expected = read_image_directory(tmp_path, None)
    for kind, path in (("run", "runs/first"), ("search", "cat/x/y"), ("study", "results")):
        (tmp_path / path).mkdir(parents=True)
        shutil.copy(SAVED_DIRECTORY / kind / f"{kind}.json", tmp_path / path)
        save_image(tmp_path / path / "report/figures/loss.png")
    for path in (".", "dog", "paper/draft"):
        save_image(tmp_path / path / "figures/loss.png")
        Page("Report", []).write(tmp_path / path)
    (tmp_path / "starting").mkdir()
    for path in ("starting", "dog"):
        (tmp_path / path / ".train.lock").touch()
    (tmp_path / "cat/run.json").write_text('{"format": 2, "exposure": 0.1}')
    assert read_image_directory(tmp_path, None).compute_sha256() == expected.compute_sha256()
    assert len(read_inputs([tmp_path], (1, 10, 12), expected.origin).samples) == 6


def test_non_utf8_names_become_printable(tmp_path):
    names = [os.fsdecode(name) for name in (b"caf\xe9", b"caf\xe8")]
    write_classes(tmp_path / names[0], names)
    (tmp_path / names[0] / names[1] / "notes.txt").touch()
    dataset = read_image_directory(tmp_path, None)
    assert (len(set(dataset.classes)), len(dataset.origin.notes)) == (2, 2)
    assert "".join(dataset.classes + dataset.origin.notes).isprintable()
