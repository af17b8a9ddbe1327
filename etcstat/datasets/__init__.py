"""Real traces that ship with the package. The NOTICE file beside them has their credit."""

from importlib.resources import as_file, files

from etcstat.traces import Traces

__all__ = ["fashion_mnist"]


def fashion_mnist() -> Traces:
    """A small network reading Fashion-MNIST images from the top, one row of pixels a step.

    There are 10,000 sequences of 28 steps: the test set, which the network was not trained
    on. The confidence is the top class probability, and the classes are numbered 0 to 9.

    The images and labels are by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research
    (arXiv:1708.07747), under the MIT licence. ``python -m validation.build_fashion_mnist``, in the
    source repository, rebuilds the traces.

    Examples
    --------
    >>> fashion_mnist()
    <Traces: 10,000 sequences of 28 steps, with labels>
    """
    with as_file(files(__name__) / "fashion_mnist.npz") as path:
        return Traces.load(path)
