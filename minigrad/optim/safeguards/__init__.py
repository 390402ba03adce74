"""What `Solver` adds to the textbook methods. The methods can be understood without it.

state.py             `SafeguardState`, and the detection of stagnation
scaling.py           diagonal scaling of badly scaled variables
active_set.py        the variables that bounds hold, and L-BFGS on the others
step_limit.py        the maximum step norm on mini-batches
eigenvalues.py       eigenvalue modification for Newton's method
quadratic_model.py   the Newton step and predicted decrease at a point
optimality_check.py  the search for a lower objective value around a stationary point
"""
