"""The controller, which samples designs from a policy and trains it with REINFORCE."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qhybrid.circuits import Design
from qhybrid.nn import seeded_context
from qhybrid.search.policies import (
    HIDDEN_SIZE,
    LOGIT_COUNT,
    OPTION_COUNTS,
    LstmPolicy,
    MlpPolicy,
    encode_one_hot,
    select_options,
)
from qhybrid.training import ClippedAdam

_DROPOUT_RATE, _LEARNING_RATE = 0.2, 1e-3
_BASELINE_WINDOW_SIZE = 20
# Relative to the advantage, whose unit is the standard deviation of the rewards in the window.
_ENTROPY_COEFFICIENT = 0.01

_POLICY_CLASSES: dict[str, type[LstmPolicy | MlpPolicy] | None] = {
    "lstm": LstmPolicy,
    "mlp": MlpPolicy,
    "random": None,
}


class Proposal(NamedTuple):
    """A sampled design, with the values from which its log-probability is recomputed.

    Attributes:
        design: The design.
        choices: The option index of each decision, of shape (cells, 3).
        dropout_mask: The scaled mask of the policy's hidden units, of shape (cells, HIDDEN_SIZE).
    """

    design: Design
    choices: np.ndarray
    dropout_mask: Tensor


class Controller:
    """Proposes designs, and updates its policy from their rewards.

    The proposals are a deterministic function of `seed` and the preceding calls.

    Args:
        policy_name: "lstm", "mlp", or "random" for uniform sampling without a policy.
        qubit_count: The number of qubits of each design.
        layer_count: The number of layers of each design.
        seed: The seed of the policy's initial weights and of the sampling.
    """

    def __init__(self, policy_name: str, qubit_count: int, layer_count: int, seed: int) -> None:
        self._qubit_count, self._cell_count = qubit_count, qubit_count * layer_count
        self._rng = np.random.default_rng(seed)
        self._rewards: list[float] = []
        self.policy = None
        if policy_class := _POLICY_CLASSES[policy_name]:
            with seeded_context(seed):
                self.policy = policy_class(self._cell_count)
            self._optimizer = ClippedAdam(self.policy, _LEARNING_RATE, clip_norm=float("inf"))

    @torch.no_grad()
    def propose_design(self, *, uniform: bool = False) -> Proposal:
        """Sample a design from the policy, or if `uniform` from the uniform distribution.

        Returns:
            The proposal, to be passed to `update_policy` when its reward is known.
        """
        gumbel_noise = self._rng.gumbel(size=(self._cell_count, LOGIT_COUNT))
        is_active = self._rng.random((self._cell_count, HIDDEN_SIZE)) >= _DROPOUT_RATE
        dropout_mask = torch.from_numpy(is_active) / (1 - _DROPOUT_RATE)
        if uniform or self.policy is None:
            choices = select_options(gumbel_noise)
        else:
            choices = self.policy.sample_choices(gumbel_noise, dropout_mask)
        design = Design.from_choices(choices.tolist(), self._qubit_count)
        return Proposal(design, choices, dropout_mask)

    @torch.enable_grad()
    def update_policy(self, proposal: Proposal, reward: float) -> None:
        """Apply one REINFORCE step, with the mean of the preceding rewards as the baseline.

        Args:
            proposal: A result of `propose_design`.
            reward: The reward of its design. Higher is better.
        """
        recent_rewards = self._rewards[-_BASELINE_WINDOW_SIZE:]
        self._rewards.append(reward)
        if self.policy is None or not recent_rewards:
            return
        advantage = (reward - np.mean(recent_rewards)) / (np.std([*recent_rewards, reward]) + 1e-12)
        decision_logits = self.policy(proposal.choices, proposal.dropout_mask).split(
            OPTION_COUNTS, 1
        )
        log_probabilities = torch.cat([logits.log_softmax(1) for logits in decision_logits], 1)
        log_likelihood = (log_probabilities * encode_one_hot(proposal.choices)).sum()
        entropy = -(log_probabilities.exp() * log_probabilities).sum()
        self._optimizer.step(-float(advantage) * log_likelihood - _ENTROPY_COEFFICIENT * entropy)
