"""The proof that one trace of a function stands for all its later calls.

A traced function cannot read a Tensor's value. So if one call changed no state and called nothing
nondeterministic, the next call from the same state does the same, and by induction so does every
later one. Both conditions are observed during the trace, and the state is then guarded.

monitor.py    observes the calls, and puts the parts together
allowlist.py  which compiled and library code is known to be pure
bytecode.py   the names that a function's code mentions
snapshot.py   records the state that those names can reach
guard.py      compares that state with its record, and restores it
"""

from .guard import Guard, is_equivalent
from .monitor import InitializationError, PurityMonitor, Roots, check_aliases, trace_pure
from .snapshot import Snapshot
