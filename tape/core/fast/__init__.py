"""Faster ways to the results that the rest of the engine gives.

shortcuts   `operation` and `gradient_tape` in one step, for the commonest calls
plans       what shortcuts work out once for each shape and dtype
walk        `backward`, with its commonest steps tuned
sums        `pending`, tuned likewise
fusion      a rule on large arrays, and the sum that follows it, in one pass

With `TAPE_FAST_PATHS=0` in the environment none of them is taken, which tells a fault here from one
in the engine or in a rule.
"""

import os

ENABLED = os.environ.get("TAPE_FAST_PATHS") != "0"
