"""Train on a directory of images, classify one file, and run on a simulated device.

The script first generates a small dataset with one directory for each class. It writes the dataset
and the run to the working directory.
"""

import random
from pathlib import Path

from PIL import Image, ImageDraw

import qhybrid

random.seed(0)
for shape in ("ellipse", "line"):
    Path("shapes", shape).mkdir(parents=True, exist_ok=True)
    for index in range(60):
        image = Image.new("L", (16, 16))
        bounding_box = [random.randint(0, 4), random.randint(0, 4), random.randint(10, 15), 14]
        getattr(ImageDraw.Draw(image), shape)(bounding_box, fill=255)
        image.save(f"shapes/{shape}/{index}.png")

run = qhybrid.train(dataset="shapes", ansatz="brickwork", qubits=4, layers=1, shots=32, epochs=10)
print(f"Test accuracy {run.result.test.accuracy:.0%}, saved in {run.path}")

[prediction] = run.predict("shapes/line/0.png")
print(f"{prediction.source} is a {prediction.label}: {prediction.probability:.0%}")

# fake_fez is a local simulation. ibm_fez is the real device, which uses QPU time.
outcome = qhybrid.submit(run, backend="fake_fez", max_qpu_seconds=10, wait=True)
print(
    f"{outcome.scores['accuracy']:.0%} under simulated noise, for an estimated "
    f"{outcome.estimated_qpu_seconds:.1f} QPU seconds"
)
