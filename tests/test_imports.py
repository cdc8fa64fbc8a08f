"""The import graph between files. import-linter checks the order of the packages."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_no_import_cycle_between_files():
    # The graph includes imports inside functions and under `TYPE_CHECKING`.
    graph = grimp.build_graph("qhybrid", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "qhybrid.cli" in imports["qhybrid.__main__"]
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(f"Import cycle: {' -> '.join(reversed(error.args[1]))}")


def test_star_import_binds_no_subpackage():
    namespace = {}
    exec("from torch import nn\nfrom qhybrid import *", namespace)
    assert namespace["nn"].__name__ == "torch.nn"
    assert {"QuantumLayer", "train", "study"} <= namespace.keys()
