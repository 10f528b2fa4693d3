"""Real data sets with a minority group, as NumPy arrays."""

from jbias.datasets._adult import adult
from jbias.datasets._arrays import from_arrays
from jbias.datasets._cifar import cifar2, cifar10
from jbias.datasets._dataset import Dataset
from jbias.datasets._digits import digits
from jbias.datasets._eurosat import eurosat
from jbias.datasets._load import NAMES, load

__all__ = ["NAMES", "Dataset", "adult", "cifar2", "cifar10", "digits", "eurosat", "from_arrays", "load"]
