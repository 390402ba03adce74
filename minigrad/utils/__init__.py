"""The counterpart of `torch.utils`."""

from . import data
