"""Principal components of handwritten digits: 1,797 images of 8 by 8 pixels, drawn in the plane that spreads them most.

python examples/pca.py [PLOT.png]

The data is "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak, from the UCI Machine Learning
Repository. It comes with scikit-learn, and the plot needs Matplotlib.
"""

import sys

from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import tegula as tg


@tg.jit
def principal_components(samples: tg.Tensor) -> tuple[tg.Tensor, tg.Tensor]:
    """Each sample's coordinates along the components, and their shares of the variance, the largest first."""
    centred = samples - tg.mean(samples, axis=0)
    variances, axes = tg.linalg.eigh(centred.T @ centred)
    return centred @ axes[:, ::-1], variances[::-1] / tg.sum(variances)


def main() -> None:
    path = sys.argv[1] if len(sys.argv) > 1 else "pca.png"
    digits = load_digits()
    points, shares = (x.numpy() for x in principal_components(tg.asarray(digits.data, dtype=tg.float32)))

    figure = Figure(figsize=(7, 5.5), layout="constrained")
    plane = figure.subplots()
    dots = plane.scatter(points[:, 0], points[:, 1], c=digits.target, cmap="tab10", s=8)
    plane.legend(*dots.legend_elements(), title="Digit", loc="upper left", bbox_to_anchor=(1, 1))
    plane.set(xlabel=f"First component ({shares[0]:.1%})", ylabel=f"Second component ({shares[1]:.1%})")
    figure.savefig(path)
    print(f"Two of {len(shares)} components hold {shares[:2].sum():.1%} of the variance. The plot is in {path}.")


if __name__ == "__main__":
    main()
