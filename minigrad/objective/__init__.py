"""What an optimizer may ask of the function it minimizes: value, gradient and curvature.

eager.py     `Objective`: the interface, evaluated in Python
tape.py      a function that runs in Python, with cached graphs for its derivatives
compiled.py  a pure function, compiled together with its derivatives
flat.py      the parameters as one float64 vector, in a trace
bounds.py    bound constraints on that vector
"""

from .compiled import CompiledObjective
from .eager import MatVec, Objective
from .tape import TapeObjective
