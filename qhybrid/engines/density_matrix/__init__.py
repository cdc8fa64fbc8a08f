"""Noisy simulation with the density matrix, in the Pauli basis.

Importing this package imports neither torch nor numba. `engine` and `device` have the engines.
"""

from qhybrid.engines.density_matrix.evolution import DensityMatrix
from qhybrid.engines.density_matrix.sampling import NoisyCircuit, NoisyRegions, sample_outputs

__all__ = ["DensityMatrix", "NoisyCircuit", "NoisyRegions", "sample_outputs"]
