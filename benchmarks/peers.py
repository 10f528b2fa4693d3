"""Optional packages that tests and benchmarks compare jbias with. An absent one causes a skip, not a failure."""

import re

PEERS = frozenset(
    {"curvlinops", "equinox", "fairlearn", "flint", "hessian_eigenthings", "matfree", "pyhessian", "submitit"}
    | {"torch", "torchdiffeq"}
)


def find_absent_peer(error_text: str) -> str | None:
    """Return the peer that the last `ModuleNotFoundError` in `error_text` names, if it names one."""
    modules = re.findall(r"No module named '(\w+)'", error_text)
    return modules[-1] if modules and modules[-1] in PEERS else None
