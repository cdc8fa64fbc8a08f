import gzip
import hashlib
import io
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import platformdirs
import pytest
from idx_files import compress_idx_files, encode_idx, generate_idx_arrays, write_idx_files

from qhybrid import InputError
from qhybrid.data.named_datasets import IDX_SOURCES, load_named_dataset
from qhybrid.utils.events import DownloadProgress

EXPECTED_ARRAYS = generate_idx_arrays()
FILES = compress_idx_files(EXPECTED_ARRAYS)
IMAGE_FILE, LABEL_FILE = list(FILES)[:2]
EMNIST_PREFIXES = ("emnist-balanced-train", "emnist-balanced-test")


class MirrorHandler(BaseHTTPRequestHandler):
    """Serves /valid/NAME. Under /forbidden/, /truncated/ and /modified/, the download fails."""

    def do_GET(self):
        _, behavior, name = self.path.split("/")
        self.server.requested_paths.append(self.path)
        if behavior == "forbidden":
            return self.send_error(403)
        content = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(
            {"valid": content, "truncated": content[:20], "modified": content[::-1]}[behavior]
        )

    def log_message(self, *args):
        pass


@pytest.fixture
def start_mirrors(monkeypatch):
    """Yield a function that sets a dataset's mirrors to loopback and returns the request log."""
    server = HTTPServer(("127.0.0.1", 0), MirrorHandler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def configure_mirrors(name, files, *behaviors):
        server.files, server.requested_paths = files, []
        mirrors = tuple(
            f"http://127.0.0.1:{server.server_port}/{behavior}/" for behavior in behaviors
        )
        checksums = tuple(hashlib.md5(content).hexdigest() for content in files.values())
        monkeypatch.setitem(
            IDX_SOURCES, name, replace(IDX_SOURCES[name], mirrors=mirrors, md5_checksums=checksums)
        )
        return server.requested_paths

    yield configure_mirrors
    server.shutdown()
    server.server_close()


def assert_dataset_equals(dataset, expected):
    train, test = dataset.train, dataset.test
    actual = (train.pixels[:, 0], train.labels, test.pixels[:, 0], test.labels)
    for tensor, array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(tensor, array)


@pytest.mark.parametrize("is_uncompressed", [False, True])
def test_existing_files_are_read_without_requests_or_writes(
    tmp_path, start_mirrors, is_uncompressed
):
    requested_paths = start_mirrors("mnist", FILES, "valid")
    files = (
        {name[:-3]: gzip.decompress(content) for name, content in FILES.items()}
        if is_uncompressed
        else FILES
    )
    directory = write_idx_files(tmp_path, files)
    initial_mtime = directory.stat().st_mtime_ns
    assert_dataset_equals(load_named_dataset("mnist", tmp_path), EXPECTED_ARRAYS)
    assert requested_paths == []
    assert directory.stat().st_mtime_ns == initial_mtime


def test_only_missing_files_are_downloaded_from_first_valid_mirror(tmp_path, start_mirrors):
    behaviors = ("forbidden", "truncated", "modified", "valid")
    requested_paths = start_mirrors("mnist", FILES, *behaviors, "valid")
    directory = write_idx_files(
        tmp_path, {name: FILES[name] for name in FILES if name != IMAGE_FILE}
    )
    events = []
    assert_dataset_equals(load_named_dataset("mnist", tmp_path, events.append), EXPECTED_ARRAYS)
    assert requested_paths == [f"/{behavior}/{IMAGE_FILE}" for behavior in behaviors]
    assert events[-1] == DownloadProgress(IMAGE_FILE, *[len(FILES[IMAGE_FILE])] * 2)
    assert {path.name for path in directory.iterdir()} == set(FILES)


def test_default_download_directory_is_user_cache(start_mirrors):
    start_mirrors("kmnist", FILES, "valid")
    load_named_dataset("kmnist", None)
    cached_file = platformdirs.user_cache_path("qhybrid") / "KMNIST" / "raw" / IMAGE_FILE
    assert cached_file.read_bytes() == FILES[IMAGE_FILE]


def test_failed_download_writes_nothing_and_lists_required_files(tmp_path, start_mirrors):
    start_mirrors("mnist", FILES, "forbidden", "truncated")
    with pytest.raises(InputError, match=r"403.*checksum mismatch") as error_info:
        load_named_dataset("mnist", tmp_path)
    directory = tmp_path / "MNIST" / "raw"
    assert f"Put {', '.join(FILES)} in {directory}" in str(error_info.value)
    assert list(directory.iterdir()) == []


def test_emnist_is_extracted_from_one_archive_and_transposed(tmp_path, start_mirrors):
    arrays = generate_idx_arrays(class_count=47)
    files = compress_idx_files(arrays, EMNIST_PREFIXES)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in (files | {"emnist-letters-mapping.txt": b""}).items():
            archive.writestr(f"gzip/{name}", content)
    requested_paths = start_mirrors("emnist", {"gzip.zip": buffer.getvalue()}, "valid")

    dataset = load_named_dataset("emnist", tmp_path)
    assert_dataset_equals(
        dataset, [array.transpose(0, 2, 1) if array.ndim == 3 else array for array in arrays]
    )
    assert (len(dataset.classes), dataset.classes[10], dataset.classes[46]) == (47, "A", "t")
    assert requested_paths == ["/valid/gzip.zip"]
    assert {path.name for path in (tmp_path / "EMNIST" / "raw").iterdir()} == set(files)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (IMAGE_FILE, FILES[IMAGE_FILE][:5000], "truncated"),
        (IMAGE_FILE, b"", "no IDX header"),
        (IMAGE_FILE, b"<html>Not found</html>", "not valid gzip"),
        (IMAGE_FILE, FILES[LABEL_FILE], "no IDX header"),
        (
            IMAGE_FILE,
            gzip.compress(encode_idx(EXPECTED_ARRAYS[0])[:-1]),
            "expected 156,800 values, got 156,799",
        ),
        (IMAGE_FILE, gzip.compress(encode_idx(np.zeros((200, 5, 5)))), "expected images of 28×28"),
        (LABEL_FILE, gzip.compress(encode_idx(np.zeros(7))), "has 200 images, but .* has 7 labels"),
        (
            LABEL_FILE,
            gzip.compress(encode_idx(np.full(200, 10))),
            "expected labels below 10, got 10",
        ),
    ],
    ids=["truncated", "empty", "html", "swapped", "short", "size", "count", "label"],
)
def test_corrupt_file_is_reported_and_not_modified(tmp_path, name, content, message):
    directory = write_idx_files(tmp_path, FILES | {name: content})
    with pytest.raises(InputError, match=message) as error_info:
        load_named_dataset("mnist", tmp_path)
    assert str(directory / name) in str(error_info.value)
    assert (directory / name).read_bytes() == content
