"""Policy networks, which define a probability distribution over designs.

A design has one cell for each qubit in each layer, and each cell has the three `DECISIONS`. A
cell's logits are those of all the options of its decisions, concatenated.
"""

import numpy as np
import torch
from torch import Tensor, nn

from qhybrid.circuits import DECISIONS

HIDDEN_SIZE = 64
OPTION_COUNTS = [len(options) for options in DECISIONS]
LOGIT_COUNT = sum(OPTION_COUNTS)
_DECISION_OFFSETS = np.cumsum([0, *OPTION_COUNTS[:-1]])
# Adam's step size is independent of the gradient's scale. This factor lets the probabilities
# change appreciably within 100 trials.
_LOGIT_SCALE = 3


def select_options(perturbed_logits: np.ndarray) -> np.ndarray:
    """Return the argmax (..., 3) of each decision in `perturbed_logits` (..., LOGIT_COUNT).

    If the logits include Gumbel noise, the result is a sample from their softmax.
    """
    decision_logits = np.split(perturbed_logits, _DECISION_OFFSETS[1:], -1)
    return np.stack([logits.argmax(-1) for logits in decision_logits], -1)


def encode_one_hot(choices: np.ndarray) -> Tensor:
    """Return the one-hot encoding (cells, LOGIT_COUNT) of the option indices (cells, 3)."""
    indices = torch.from_numpy(choices + _DECISION_OFFSETS)
    return torch.zeros(len(choices), LOGIT_COUNT).scatter_(1, indices, 1)


class _OutputLayer(nn.Module):
    """A linear map from hidden states to logits, with shared and per-cell weights.

    The shared weights learn gate preferences from all cells, and the per-cell weights learn their
    dependence on position. Both are initialized to zero, so the initial policy is uniform.
    """

    def __init__(self, cell_count: int) -> None:
        super().__init__()
        self.shared_weight = nn.Parameter(torch.zeros(HIDDEN_SIZE, LOGIT_COUNT))
        self.cell_weights = nn.Parameter(torch.zeros(cell_count, HIDDEN_SIZE, LOGIT_COUNT))

    def forward(self, hidden_states: Tensor, cell_slice: slice = slice(None)) -> Tensor:
        weights = self.shared_weight + self.cell_weights[cell_slice]
        return (hidden_states[:, None] @ weights)[:, 0] * _LOGIT_SCALE


class LstmPolicy(nn.Module):
    """HQCC-b: an LSTM with one step per cell, conditioned on its index and previous choices."""

    def __init__(self, cell_count: int) -> None:
        super().__init__()
        # The component common to all positions acts as a bias input of the shared output weights.
        self.position_embeddings = nn.Parameter(
            torch.randn(HIDDEN_SIZE) + 0.7 * torch.randn(cell_count, HIDDEN_SIZE)
        )
        self.choice_embeddings = nn.Parameter(0.3 * torch.randn(LOGIT_COUNT, HIDDEN_SIZE))
        self.lstm = nn.LSTM(HIDDEN_SIZE, HIDDEN_SIZE)
        self.output_layer = _OutputLayer(cell_count)
        nn.init.normal_(self.lstm.get_parameter("weight_ih_l0"), std=0.5)

    def forward(self, choices: np.ndarray, dropout_mask: Tensor) -> Tensor:
        """Return the logits (cells, LOGIT_COUNT), each conditioned on the preceding `choices`."""
        previous_choices = nn.functional.pad(encode_one_hot(choices[:-1]), (0, 0, 1, 0))
        hidden_states = self.lstm(
            self.position_embeddings + previous_choices @ self.choice_embeddings
        )[0]
        return self.output_layer(hidden_states * dropout_mask)

    def sample_choices(self, gumbel_noise: np.ndarray, dropout_mask: Tensor) -> np.ndarray:
        """Sample the option indices (cells, 3) autoregressively."""
        choices, previous_choices = [], torch.zeros(1, LOGIT_COUNT)
        lstm_state, lstm_weights = (torch.zeros(1, HIDDEN_SIZE),) * 2, self.lstm.all_weights[0]
        for cell_index, position_embedding in enumerate(self.position_embeddings):
            lstm_input = position_embedding + previous_choices @ self.choice_embeddings
            lstm_state = torch.lstm_cell(lstm_input, lstm_state, *lstm_weights)
            logits = self.output_layer(
                lstm_state[0] * dropout_mask[cell_index], slice(cell_index, cell_index + 1)
            )
            choices.append(select_options(logits.numpy() + gumbel_noise[cell_index]))
            previous_choices = encode_one_hot(choices[-1])
        return np.concatenate(choices)


class MlpPolicy(nn.Module):
    """HQCC-a: a perceptron without input, whose decisions are mutually independent."""

    def __init__(self, cell_count: int) -> None:
        super().__init__()
        self.hidden_bias = nn.Parameter(torch.randn(HIDDEN_SIZE))
        self.output_layer = _OutputLayer(cell_count)

    def forward(self, choices: np.ndarray | None, dropout_mask: Tensor) -> Tensor:
        """Return the logits (cells, LOGIT_COUNT), which do not depend on `choices`."""
        return self.output_layer(self.hidden_bias.tanh() * dropout_mask)

    def sample_choices(self, gumbel_noise: np.ndarray, dropout_mask: Tensor) -> np.ndarray:
        """Sample the option indices (cells, 3)."""
        return select_options(self(None, dropout_mask).numpy() + gumbel_noise)
