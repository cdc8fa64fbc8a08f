"""Write the built-in circuits to circuits/, as OpenQASM 3.

python benchmarks/hqcc/export.py
"""

from pathlib import Path

from qiskit import qasm3

from qhybrid.models import choose_circuit
from qhybrid.recipe import Recipe

CIRCUITS = {
    "sim-hvqc": Recipe(),
    "vcnn": Recipe(model="vcnn"),
    "hqcc-searched": Recipe(model="hqcc"),
    "hqcc-strongly-entangling": Recipe(model="hqcc", ansatz="strongly-entangling"),
    "brickwork": Recipe(ansatz="brickwork", layers=2),
}

if __name__ == "__main__":
    for name, recipe in CIRCUITS.items():
        path = Path(__file__).parents[2] / "circuits" / f"{name}.qasm"
        path.write_text(qasm3.dumps(choose_circuit(recipe.architecture_config).circuit))
