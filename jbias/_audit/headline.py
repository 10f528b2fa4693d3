"""The sentences that state the verdict."""

from jbias._audit.findings import Audit
from jbias._audit.verdict import Verdict

_UNTESTED = {
    "labels": "It is selected by label, with no attribute to test. Such rows differ from the others by construction.",
    "losses": "The mask follows the model's loss, as a mask computed from the labels does. Such rows differ from the "
    "others by construction. If it is an attribute of the rows, add it as a column and select it with a condition.",
}


def describe_verdict(audit: Audit) -> list[str]:
    """Return the verdict, and then what it means."""
    verdict = audit.verdict
    if verdict is None:
        return ["There is no verdict without controls.", "The figures below may be due to chance."]
    if verdict.scope in _UNTESTED:
        return ["This group does not stand out beyond its selection.", _UNTESTED[verdict.scope]]
    if verdict.scope == "within_labels":
        claim = "it differs from the other rows that have its labels"
    elif verdict.scope == "attribute":
        claim = "its attribute, tested across all labels, goes with another rule than that of the other rows"
    else:
        claim = "its labels follow another rule than those of the other rows"
    if verdict.stands_out:
        return [f"This group stands out (p = {verdict.p_value:.3g}).", f"The training rows show that {claim}."]
    return [
        f"This group does not stand out (p = {verdict.p_value:.3g}).",
        f"The training rows do not show that {claim}. That does not establish equal treatment.",
    ]


def describe_test(verdict: Verdict) -> list[str]:
    if verdict.permutation_p_value is None:
        return ["No test applies to this group."]
    peers = "random groups of the same size" + " and labels" * (verdict.scope == "within_labels")
    sentence = f"A score test gives p = {verdict.permutation_p_value:.3g} against {verdict.draws} {peers}"
    if verdict.bootstrap_p_value is None:
        return [f"{sentence}."]
    return [
        f"{sentence}, and p = {verdict.bootstrap_p_value:.3g} against labels redrawn from one rule for all rows.",
        "The verdict takes the larger.",
    ]
