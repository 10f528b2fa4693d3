"""Where the sign of a zero is the same as in the user's own call. `top_k` needs it, as it ranks 0.0 above -0.0.

Only exact entries can tie in a proof. The rewrites are identities between real numbers, and may change a zero's sign.
"""

from jbias._losses.program import Program, Var

_COPIES = {
    *("broadcast_in_dim", "concatenate", "dynamic_slice", "dynamic_update_slice", "gather", "neg", "pad", "reshape"),
    *("rev", "select_n", "slice", "split", "squeeze", "stack", "stop_gradient", "tile", "transpose", "unstack"),
}
_NEVER_EXACT = {"dot_general", "conv_general_dilated", "reduce_sum", "exp", "logistic", "tanh"}  # if they vary


def find_sign_preserving_variables(program: Program, is_outermost: bool) -> set[Var]:
    """Return the variables whose exact zeros have the user's signs. A loop's or a branch's inputs are not known to."""
    preserving, inexact = set(program.inputs if is_outermost else ()), set(program.inputs[-1:] if is_outermost else ())
    for eqn in program.eqns:
        floats = [var for var in eqn.inputs if var.is_float]
        if (eqn.varies and eqn.name in _NEVER_EXACT) or (eqn.name in ("add", "sub") and inexact.intersection(floats)):
            inexact.update(eqn.outputs)
        elif eqn.name in _COPIES and preserving.issuperset(floats):
            inexact.update(eqn.outputs if eqn.name != "gather" and inexact.issuperset(floats) else ())
        elif not (eqn.name in ("max", "min") and preserving.issuperset(floats) and inexact.intersection(floats)):
            continue  # otherwise the operands of `max` and `min` cannot tie, and the result is a copy of one
        preserving.update(eqn.outputs)
    return preserving
