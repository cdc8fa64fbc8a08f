"""The code examples and the links in the Markdown pages."""

import re
from pathlib import Path

import pytest
import torch

from qhybrid import QuantumLayer

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("[!.]*/*.md")])


def run_examples(page):
    """Run the Python code blocks of `page` in order, and return their global variables."""
    namespace = {}
    text = (REPOSITORY_ROOT / page).read_text("utf-8")
    for block in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(block, namespace)
    return namespace


def read_prose(page):
    """Return the text of `page` without its fenced code blocks."""
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_python_examples_train_observe_and_submit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    namespace = run_examples("docs/python.md")
    assert len(namespace["saved_epochs"]) == 2
    assert namespace["hybrid"].record.quantum_parameters == 3
    assert namespace["control"].record.quantum_parameters == 0
    assert namespace["scores"]["accuracy"] > 0.8
    assert namespace["grid"].best_score_ > 0.8


def test_layer_examples_compute_gradients():
    namespace = run_examples("docs/layer.md")
    assert namespace["model"][0].weight.grad.abs().sum() > 0
    layer = namespace["layer"]
    assert isinstance(layer, QuantumLayer)
    [expected] = torch.autograd.grad(layer(namespace["samples"])[3, 0], layer.weight)
    torch.testing.assert_close(namespace["per_sample_gradients"][3], expected)


def test_filter_example_has_one_weight_per_rotation():
    quantum_filter = run_examples("docs/hqcc.md")["quantum"]
    assert sum(weight.numel() for weight in quantum_filter.parameters()) == 8


def test_engine_example_matches_default_engine():
    namespace = run_examples("docs/engine.md")
    expected = QuantumLayer(namespace["circuit"], namespace["circuit"].parameters)(torch.ones(3))
    torch.testing.assert_close(namespace["outputs"], expected)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY_ROOT)))
def test_relative_links_and_anchors_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []
