"""The settings of a search: those of a run, plus the controller and the reward."""

from typing import Annotated, Literal

from pydantic import Field

from qhybrid.errors import InputError
from qhybrid.recipe.settings import Recipe
from qhybrid.recipe.values import CASE_INSENSITIVE, Channels, Integer, QuantumDeviceName, Real


class SearchRecipe(Recipe):
    """All settings that determine the result of a search. Each trial trains with them."""

    model: Literal["hqcc"] = Field(
        default="hqcc", description="The architecture whose filter is searched."
    )
    channels: Channels = Field(
        default=(16, 4),
        description="The output channels of the two convolutions. A trial's duration grows with "
        "the second value, so its default is smaller than in train.",
    )
    controller: Annotated[Literal["lstm", "mlp", "random"], CASE_INSENSITIVE] = Field(
        default="lstm",
        description="The policy that proposes designs: HQCC-b, HQCC-a, or uniform sampling.",
    )
    trials: Integer = Field(default=20, gt=0, description="The number of designs to train.")
    target: QuantumDeviceName | None = Field(
        default=None,
        description="Penalize each design's two-qubit gates on this device, such as fake_fez.",
    )
    gate_cost: Real = Field(
        default=0.002, ge=0, description="The penalty per two-qubit gate, in units of loss."
    )

    @property
    def trains_with_noise(self) -> bool:
        """Whether trials add noise. Without `shots`, `target` determines only the gate penalty."""
        return bool(self.shots)

    def get_trial_settings(self) -> dict[str, object]:
        """Return the settings of `train`, except the circuit, that reproduce a trial."""
        # `layers` and `qubits` describe the design, which the circuit file replaces.
        names = Recipe.model_fields.keys() - {"model", "layers", "qubits"}
        if not self.trains_with_noise:
            names.remove("target")
        default_recipe = Recipe(model=self.model, shots=self.shots)
        settings = {
            name: value
            for name, value in self.model_dump(include=names).items()
            if value != getattr(default_recipe, name) or (name == "shots" and value)
        }
        # This excludes the search's training samples from the test split under any other --seed.
        test_seed = self.seed if self.test_seed is None else self.test_seed
        return {"model": self.model, "dataset": self.dataset, **settings, "test_seed": test_seed}

    def require_consistent(self) -> None:
        """Check the combination of settings.

        Raises:
            InputError: A setting fixes or removes the circuit, or `Recipe` rejects a setting.
        """
        if self.circuit or self.ansatz != "searched":
            raise InputError("A search designs the circuit itself. Omit circuit and ansatz.")
        if self.control not in (None, "frozen"):
            raise InputError(
                f"control = {self.control} has no design to search for. Search without it, and "
                "then train the best design with it."
            )
        if self.window < 2:
            raise InputError("Invalid window: a design requires a window of at least 2; got 1.")
        super().require_consistent()
