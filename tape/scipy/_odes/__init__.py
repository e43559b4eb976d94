"""`solve_ivp` and `odeint`.

Note [Two passes]
An ODE is solved twice. The first pass gives the values and finds the events, and is not recorded.
It is SciPy's own solver, except under `vmap` and `tape.function`, where our steppers follow SciPy's
rules. The second pass is recorded, and only its derivatives are kept. It has steps of its own,
because those that suit the values can be far too long for the derivatives: at an equilibrium, any
step is exact.

Both passes run between constant times. A time that moves, be it an end, an output, an event or a
switch, is reached by a further step whose length is zero but has derivatives.

solvers    SciPy's two functions, and their results
passes     the two loops over steps
explicit, radau
           one step of each method
system     the right-hand side, and the tolerances
times      steps of length zero, and the times that an equation defines
events     finding events in the first pass
switches   finding and crossing jumps in the second, by the `decisions` of the right-hand side
probe      a tangent by which the second pass judges its steps
masks      what lets the same code run eagerly, under `vmap` and compiled
steps      the results at the solver's own steps, where their number is not known
"""

from tape.scipy._odes.solvers import odeint as odeint
from tape.scipy._odes.solvers import solve_ivp as solve_ivp
