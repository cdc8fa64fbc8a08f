"""The search loop, which is independent of how a design's reward is computed."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from qhybrid.circuits import Design
from qhybrid.models import is_input_independent
from qhybrid.search.controllers import Controller, Proposal

CONCURRENT_TRIAL_COUNT = 8
"""A constant, so that the order of policy updates does not depend on the worker count."""

# Limits on consecutive rejected proposals: before sampling uniformly, and before stopping.
_MAX_REJECTED_POLICY_PROPOSALS, _MAX_REJECTED_PROPOSALS = 20, 2000


def explore_designs(
    controller: Controller, trial_count: int, start_trial: Callable[[Design], Callable[[], float]]
) -> Iterator[tuple[Design, float]]:
    """Evaluate the designs that `controller` proposes, and update it with their rewards.

    Input-independent designs, and designs with the light cone of an earlier one, are skipped. The
    results for a smaller `trial_count` are a prefix of those for a larger one.

    Args:
        controller: The source of designs.
        trial_count: The number of designs to evaluate. Fewer are evaluated if the controller
            proposes no new ones.
        start_trial: Starts the trial of a design, and returns a function that blocks until the
            reward is known and returns it.

    Yields:
        Each design and its reward, in the order of proposal.
    """
    proposals = islice(_generate_new_proposals(controller), trial_count)
    trials = ((proposal, start_trial(proposal.design)) for proposal in proposals)
    running_trials = deque(islice(trials, CONCURRENT_TRIAL_COUNT))
    while running_trials:
        proposal, wait_for_reward = running_trials.popleft()
        reward = wait_for_reward()
        controller.update_policy(proposal, reward)
        running_trials.extend(islice(trials, 1))
        yield proposal.design, reward


def _generate_new_proposals(controller: Controller) -> Iterator[Proposal]:
    seen_light_cones, rejected_count = set(), 0
    while rejected_count < _MAX_REJECTED_PROPOSALS:
        uniform = rejected_count >= _MAX_REJECTED_POLICY_PROPOSALS
        proposal = controller.propose_design(uniform=uniform)
        light_cone = proposal.design.find_light_cone()
        if light_cone in seen_light_cones or is_input_independent(proposal.design.function()):
            rejected_count += 1
        else:
            rejected_count = 0
            yield proposal
        seen_light_cones.add(light_cone)
