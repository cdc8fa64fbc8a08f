"""The in-memory description of a run. `qhybrid.training.schema` converts it to and from JSON."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp

from qhybrid.circuits import CircuitFunction, Expectations
from qhybrid.circuits.custom_gates import disambiguate_custom_gates
from qhybrid.data import SourceFormat, Splits
from qhybrid.data.input_profile import InputProfile
from qhybrid.data.inputs import InputSamples
from qhybrid.data.loading import build_mismatch_error
from qhybrid.models import InputStatistics
from qhybrid.recipe import ARRAYS, DatasetSource, Recipe
from qhybrid.training.metrics import Scores


@dataclass(frozen=True, kw_only=True)
class DataRecord:
    """The data of a run or a search.

    Attributes:
        classes: The class names. Logit i belongs to `classes[i]`.
        train_samples: The size of the training split.
        validation_samples: The size of the validation split.
        test_samples: The size of the test split.
        sha256: The hash of the samples and labels of all splits.
        pixels: The shape, mean and standard deviation of the training samples.
        origin: The format of the dataset's files.
        profile: Statistics of the training images, or None for features.
        version: The version of the readers and the splitter that produced the splits.
        warnings: The warnings of the splits.
    """

    classes: tuple[str, ...]
    train_samples: int
    validation_samples: int
    test_samples: int
    sha256: str
    pixels: InputStatistics
    origin: SourceFormat
    profile: InputProfile | None
    version: int
    warnings: tuple[str, ...]

    @classmethod
    def from_splits(cls, splits: Splits) -> Self:
        """Return the record of `splits`, with statistics computed from the training split."""
        return cls(
            classes=splits.classes,
            train_samples=len(splits.train),
            validation_samples=len(splits.validation),
            test_samples=len(splits.test),
            sha256=splits.compute_sha256(),
            pixels=InputStatistics.from_samples(splits.train.pixels),
            origin=splits.origin,
            profile=InputProfile.from_samples(splits.train.pixels, splits.origin),
            version=splits.data_version,
            warnings=splits.warnings,
        )

    def find_mismatches(self, inputs: InputSamples) -> list[str]:
        """Return warnings about `inputs` that are out of distribution, such as inverted images."""
        return self.profile.find_mismatches(inputs) if self.profile else []

    def require_same_hash(self, sha256: str, source: DatasetSource) -> None:
        """Check `sha256`, the hash of the splits that were just loaded from `source`.

        Raises:
            InputError: It differs from the recorded hash.
        """
        if sha256 != self.sha256:
            raise build_mismatch_error(source)


@dataclass(frozen=True, kw_only=True)
class CircuitRecord:
    """The parts of a `CircuitFunction` that a circuit file does not store.

    Attributes:
        qubits: The number of qubits.
        inputs: The names of the input parameters, in order.
        weights: The names of the weight parameters, in order.
        observables: For each output, a mapping from Pauli labels (qubit 0 last) to coefficients.
    """

    qubits: int
    inputs: tuple[str, ...]
    weights: tuple[str, ...]
    observables: tuple[dict[str, float], ...]

    @classmethod
    def from_function(cls, function: CircuitFunction) -> Self:
        """Return the record of `function`, whose readout must be `Expectations`."""
        assert isinstance(function.readout, Expectations)
        return cls(
            qubits=function.circuit.num_qubits,
            inputs=tuple(parameter.name for parameter in function.inputs),
            weights=tuple(parameter.name for parameter in function.weights),
            observables=tuple(
                {label: coefficient.real for label, coefficient in observable.to_list()}
                for observable in function.readout.observables
            ),
        )

    def build_function(self, circuit: QuantumCircuit) -> CircuitFunction:
        """Return the recorded function, for the `circuit` that was saved with this record."""

        def get_parameters(names: tuple[str, ...]) -> tuple[Parameter, ...]:
            return tuple(circuit.get_parameter(name, Parameter(name)) for name in names)

        observables = tuple(SparsePauliOp.from_list(terms.items()) for terms in self.observables)
        inputs, weights = get_parameters(self.inputs), get_parameters(self.weights)
        return CircuitFunction(
            disambiguate_custom_gates(circuit), inputs, weights, Expectations(observables)
        )


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """The outcome of a finished run.

    Attributes:
        best_epoch: The number, from 1, of the epoch whose weights were saved.
        validation: The validation scores of those weights.
        test: The test scores of those weights.
        train_seconds: The duration of all epochs.
        warnings: The diagnosis, if the model collapsed.
    """

    best_epoch: int
    validation: Scores
    test: Scores
    train_seconds: float
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """The description of a run.

    Attributes:
        format: The format version of `run.json`.
        created: The start time of the run, in UTC.
        versions: The versions of Python and of the main packages.
        recipe: The settings.
        data: The data that the run used.
        parameters: The number of trainable weights.
        quantum_parameters: The number of trainable weights in quantum layers.
        result: None until the run has finished. It remains valid while the run is extended.
        circuit: None for a user-defined module, whose code defines its circuits.
        extending_to: The new epoch count while a finished run is extended, otherwise None.
        standardized: Whether a `Standardize` stage was inserted before a user-defined module.
            Format 1 inserted one for every dataset except arrays, and did not store this key.
    """

    format: int
    created: datetime
    versions: dict[str, str]
    recipe: Recipe
    data: DataRecord
    parameters: int
    quantum_parameters: int
    result: TrainingResult | None
    circuit: CircuitRecord | None
    extending_to: int | None = None
    standardized: bool = True

    @property
    def standardizes_module_inputs(self) -> bool:
        """Whether a new instance of the user-defined module needs a `Standardize` stage."""
        return self.standardized and self.recipe.dataset != ARRAYS
