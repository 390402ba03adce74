"""Functions on parameters and gradients, with the names of `torch.nn.utils`."""

from ..clipping import clip_grad_norm_, clip_grad_value_
from . import rnn
from .reparameterization import spectral_norm, weight_norm
from .vectors import parameters_to_vector, vector_to_parameters
