from itertools import cycle

import numpy as np
import pytest
import torch
from qiskit.quantum_info import Statevector

from qhybrid.circuits import Design
from qhybrid.models import is_input_independent
from qhybrid.search import Controller, explore_designs

# This design measures qubit 2, whose two input rotations cancel because an H separates them.
INPUT_INDEPENDENT_DESIGN = "-/ry/swap -/rz/h -/ry/h\n-/ry/swap up/crz/x up/crz/swap"
TARGET_LAYERS = np.array(
    Design.parse("up/crx/h -/ry/swap up/rz/cx\n-/cry/ccx up/rx/x -/crz/h").layers
)


def start_synthetic_trial(design):
    return lambda: float((np.array(design.layers) == TARGET_LAYERS).mean())


def run_synthetic_search(policy_name, trial_count, seed=0):
    return list(
        explore_designs(Controller(policy_name, 3, 2, seed), trial_count, start_synthetic_trial)
    )


@pytest.fixture(scope="module")
def random_baseline():
    return np.mean([reward for _, reward in run_synthetic_search("random", 100)])


@pytest.mark.parametrize("policy_name", ["lstm", "mlp"])
def test_controller_reward_exceeds_random_baseline_on_synthetic_task(policy_name, random_baseline):
    designs, rewards = zip(*run_synthetic_search(policy_name, 200), strict=True)
    assert random_baseline == pytest.approx((1 / 2 + 1 / 6 + 1 / 5) / 3, abs=0.04)
    assert np.mean(rewards[-30:]) > random_baseline + 0.2
    assert len({design.find_light_cone() for design in designs}) == 200
    assert not any(is_input_independent(design.function()) for design in designs[::10])


@pytest.mark.parametrize("policy_name", ["lstm", "mlp"])
def test_sampled_choices_match_logits_of_forward_pass(policy_name):
    torch.manual_seed(0)
    policy = Controller(policy_name, 3, 2, 0).policy.requires_grad_(False)
    policy.output_layer.cell_weights.normal_(std=0.1)
    noise, dropout_mask = np.random.default_rng(0).gumbel(size=(6, 13)), torch.rand(6, 64)
    choices = policy.sample_choices(noise, dropout_mask)
    perturbed_logits = policy(choices, dropout_mask).numpy() + noise
    decision_logits = perturbed_logits[:, :2], perturbed_logits[:, 2:8], perturbed_logits[:, 8:]
    assert choices.T.tolist() == [logits.argmax(1).tolist() for logits in decision_logits]

    changed_choices = choices.copy()
    changed_choices[2, 0] = 1 - changed_choices[2, 0]
    is_cell_affected = (
        (policy(changed_choices, dropout_mask) != policy(choices, dropout_mask)).any(1).tolist()
    )
    assert is_cell_affected == [False] * 3 + [policy_name == "lstm"] * 3


def test_search_depends_only_on_seed_and_is_prefix_of_longer_search():
    rng_state = torch.get_rng_state()
    short_search = run_synthetic_search("lstm", 12)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert (
        run_synthetic_search("lstm", 20)[:12]
        == short_search
        != run_synthetic_search("lstm", 12, seed=1)
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (INPUT_INDEPENDENT_DESIGN, True),
        (INPUT_INDEPENDENT_DESIGN.replace("up/crz/swap", "-/crz/swap"), False),
        ("-/rz/x -/rz/h -/rz/h", False),
    ],
)
def test_is_input_independent_matches_statevector(text, expected):
    rng, design = np.random.default_rng(1), Design.parse(text)
    circuit, weights = design.circuit(trim=False), rng.uniform(0, 6, 3 * len(design.layers))
    probabilities = [
        Statevector(circuit.assign_parameters([*weights, *inputs])).probabilities([0])[0]
        for inputs in rng.uniform(0, 3, (5, 3))
    ]
    assert is_input_independent(design.function()) == (np.ptp(probabilities) < 1e-10) == expected


def test_input_independent_and_duplicate_designs_are_skipped(monkeypatch):
    # The third design differs from the first only outside the light cone of the readout.
    texts = [
        "-/ry/h -/ry/h -/ry/h",
        INPUT_INDEPENDENT_DESIGN,
        "-/ry/h up/rx/x -/ry/h",
        "-/rx/h -/ry/h -/ry/h",
    ]
    controller, designs = Controller("random", 3, 1, 0), cycle(map(Design.parse, texts))
    proposal = controller.propose_design()
    monkeypatch.setattr(
        controller, "propose_design", lambda **_: proposal._replace(design=next(designs))
    )
    results = explore_designs(controller, 10, lambda design: lambda: 0.0)
    assert [str(design) for design, _ in results] == [texts[0], texts[3]]
