"""The findings in plain words, for the terminal and the report. No sentence holds both a proof and an estimate."""

import math
import textwrap
from typing import NamedTuple

from jbias._audit.control import Control
from jbias._audit.estimates import Estimate, percent
from jbias._audit.findings import Audit
from jbias._audit.headline import describe_test, describe_verdict
from jbias._audit.remedies import Remedy
from jbias._core.escaping import escape_unprintable
from jbias._core.result import format_down, format_up

_MODELS = {"binary": "logistic regression", "multiclass": "softmax regression", "numeric": "ridge regression"}
_DOUBTFUL = 0.25  # of a forecast's mismatch


class Section(NamedTuple):
    title: str
    gist: list[str]
    more: list[str]


def sections(audit: Audit) -> list[Section]:
    return [_decisions(audit), _control(audit), _certificate(audit), _time(audit), _remedies(audit)]


def model_name(audit: Audit) -> str:
    return _MODELS[audit.task] if audit.settings["model"] == "linear" else "a network with one hidden layer"


def summary(audit: Audit) -> str:
    held_out, share = len(audit.held_out_rows), percent(audit.minority_rows / audit.rows)
    lines = [
        _wrapped(f"Predicting {audit.target} by {model_name(audit)}: {audit.rows:,} rows, {held_out:,} held out."),
        _wrapped(f"The group ({audit.minority}) has {audit.minority_rows:,} rows, or {share}."),
        "",
        *(_wrapped(caution, "!  ") for caution in audit.cautions),
        *map(_wrapped, describe_verdict(audit)),
    ]
    for number, section in enumerate(sections(audit), 1):
        lines += ["", f"{number}. {section.title}", _wrapped(" ".join(section.gist), "   ")]
    columns = {
        "Left out": [f"{each.column} ({each.detail})" for each in audit.columns if each.role == "left out"],
        "Missing cells": [f"{each.column} ({each.missing:,})" for each in audit.columns if each.missing],
    }
    notes = [*audit.notes, *(f"{what}: {', '.join(some)}." for what, some in columns.items() if some)]
    return "\n".join([*lines, *[""] * bool(notes), *(_wrapped(note, "-  ") for note in notes)])


def _wrapped(text: str, first: str = "") -> str:
    return textwrap.fill(
        escape_unprintable(text), 100, initial_indent=first, subsequent_indent=" " * len(first), break_on_hyphens=False
    )


def _points(change: Estimate) -> str:
    error = "" if change.rows < 2 else f" (standard error {100 * change.error:.1f})"
    return f"{abs(100 * change.value):.1f} points{error}"


def _decisions(audit: Audit) -> Section:
    found = audit.decisions
    before, after = found.stereotype.accuracy, found.representative.accuracy
    flips = (
        f"Training without the group flips {percent(found.flips.overall.value)} of held-out decisions, and "
        f"{percent(found.flips.minority.value)} of the group's own {found.flips.minority.rows:,}."
    )
    accuracy = (
        f"The group's accuracy is {percent(before.minority.value)} without its rows and "
        f"{percent(after.minority.value)} with them, against {percent(after.majority.value)} for everyone else."
    )
    gist, more = [flips, accuracy], []
    if audit.constant_decision and not found.flips.overall.value:
        gist = [f"Both models predict '{audit.constant_decision}' for every held-out row, so no decision can flip."]
    elif audit.stands_out is False:
        gist, more = [accuracy], [flips, "As the group does not stand out, these flips are not a finding."]
    if audit.task == "numeric":
        errors = (math.sqrt(2 * model.loss.minority.value) for model in (found.stereotype, found.representative))
        gist.append(f"A decision is whether {audit.labels[1]}.")
        gist.append(
            "The group's root mean squared error is {:.4g} without its rows and {:.4g} with them.".format(*errors)
        )
    else:
        losses = (model.loss.minority.value for model in (found.stereotype, found.representative))
        gist.append("Its cross-entropy is {:.3g} without its rows and {:.3g} with them.".format(*losses))
    gist += _widest_gap(audit)
    change = found.change.accuracy.minority
    more.append(
        f"The group {'gains' if change.value >= 0 else 'loses'} {_points(change)} of accuracy from its own rows."
    )
    return Section("Decisions", gist, more + ["That is within noise."] * (not change.clear))


def _widest_gap(audit: Audit) -> list[str]:
    """A group's accuracy can hide a label on which it fares far worse than others with that label."""
    cells, count = audit.remedies[0].cells, len(audit.labels)
    pairs = dict(enumerate(zip(cells[:count], cells[count:], strict=False)))
    gaps = {
        label: theirs.value - ours.value
        for label, (ours, theirs) in pairs.items()
        if min(ours.rows, theirs.rows) >= 10 and theirs.value - ours.value > 2 * math.hypot(ours.error, theirs.error)
    }
    if not gaps:
        return []
    label = max(gaps, key=gaps.__getitem__)
    ours, theirs = (percent(cell.value) for cell in pairs[label])
    name = audit.cells[label].name
    return [f"The model is right on {ours} of rows where {name}, and on {theirs} of others with that label."]


def _control(audit: Audit) -> Section:
    if audit.verdict is None or audit.control is None:
        return Section("Control", ["No random groups were drawn."], [])
    gist, more = describe_test(audit.verdict), [_compare_flips(audit.control, "random groups of its size")]
    if audit.matched_control:
        more.append(_compare_flips(audit.matched_control, "with the same labels"))
    more.append("Flips are not the test: a group that is merely near the decision boundary has many.")
    if audit.through_label:
        gist.append("The group is selected by label. Excluding any such rows moves the model against their labels.")
    return Section("Control", gist, more)


def _compare_flips(control: Control, description: str) -> str:
    flips = control.group_flips
    return (
        f"Of {len(flips.random)} {description}, {flips.as_large or 'none'} had as many of their own decisions flip "
        f"when excluded (at most {percent(flips.random.max())})."
    )


def _certificate(audit: Audit) -> Section:
    found, network = audit.certificate, audit.settings["model"] == "network"
    if found is None:
        return Section("Certificate", ["None was asked for."], [])
    gist = [
        "The certificate is about the last layer alone, refitted on the hidden layer of the representative.",
        "It says nothing about the two whole networks.",
    ] * network
    if found.gap is None:
        estimate = [] if found.gap_estimate is None else [f"The gap is estimated at {found.gap_estimate:.3g}."]
        return Section("Certificate", [*gist, f"Not proved: {found.reason}", *estimate], [])
    gist.append(
        f"Proved: the optimal parameters{' of that layer' * network} without the group and with it are between "
        f"{format_down(found.gap.lo, 6)} and {format_up(found.gap.hi, 6)} apart."
    )
    verdict = found.theorem1
    if verdict.bound is not None:
        gist.append(
            f"The paper's Theorem 1 holds, with a margin of {format_down(verdict.margin)}: the group's pull is so weak "
            f"that it cannot move those parameters by more than {format_up(verdict.bound)}."
        )
    else:
        gist.append(
            f"The paper's Theorem 1, for a group too faint to matter, is not shown to apply: its margin is "
            f"{format_down(verdict.margin)}, and must pass 1."
        )
    gist += [] if found.delta_ratio is None else [f"Delta is estimated at {found.delta_ratio:.3g}."]
    more = [
        "The gap is a distance between parameters, so its size depends on how the columns are scaled. Almost any rows "
        "have a gap above zero: it shows that the group moves the model, not that the model is biased."
    ]
    return Section("Certificate", gist, more)


def _time(audit: Audit) -> Section:
    time = audit.time
    cost, last, final = time.overcost, int(time.epochs[-1]), time.training["accuracy"]["minority"][-1]
    goal = f"{100 * cost.kappa:g}%"
    if audit.constant_decision:
        gist = ["The model predicts one class, so the time to reach an accuracy does not measure learning."]
    elif cost.value is not None:
        gist = [
            f"Training accuracy reaches {goal} at epoch {cost.t_early:,} overall and at epoch {cost.t_final:,} in the "
            f"group: an overcost of {cost.value:,.0%}{', from too few epochs to mean much' * (cost.t_early in (1, 2))}."
        ]
    elif cost.t_final is not None:
        gist = [
            f"The group's training accuracy reaches {goal} at epoch {cost.t_final:,}, and the overall one does not."
        ]
    elif time.converged:
        gist = [f"The group's training accuracy never reaches {goal}: it levels off at {percent(final)}."]
    elif cost.plateau is not None:
        gist = [f"The group's training accuracy has levelled off near {percent(cost.plateau)}, short of {goal}."]
    else:
        gist = [f"The group's training accuracy is {percent(final)} after {last:,} epochs: not yet {goal}."]
    settled = time.settled
    more = [
        f"Training accuracy stays within a point of its last value from epoch {settled['overall']:,} overall, and "
        f"from epoch {settled['minority']:,} in the group."
    ] * (time.converged or max(settled.values()) <= last / 2)
    more += [f"The group's loss has settled by epoch {time.loss_settled:,}."] * (
        time.converged or time.loss_settled <= last / 2
    )
    more += [str(cost.held_out)] if cost.held_out and cost.value is not None else []
    return Section("Time", [*gist, *_more_training(audit)], [*more, *cost.notes, *_forecast(audit)])


def _more_training(audit: Audit) -> list[str]:
    gain, stop, last = audit.time.gain.minority, audit.time.stop, audit.time.epochs[-1]
    effect = "changes the group's held-out accuracy by no more than noise"
    if gain.clear:
        effect = f"{'raises' if gain.value > 0 else 'lowers'} the group's held-out accuracy by {_points(gain)}"
    if audit.settings["model"] == "network":
        return [f"Training on from epoch {stop:,} to epoch {last:,} {effect}."]
    return [
        "The model audited here is fully trained, so more training cannot change it.",
        f"Against stopping early, at epoch {stop:,}, training on to epoch {last:,} {effect}.",
    ]


def _forecast(audit: Audit) -> list[str]:
    ahead, stopped = audit.forecast, next(each for each in audit.remedies if each.kind == "stopped")
    if ahead is None:
        return ["No forecast could be made from the usual stop."]
    what = "full-batch epochs on the last layer alone" if audit.settings["model"] == "network" else "epochs"
    before, after = (percent(each.accuracy.minority.value) for each in (stopped, ahead))
    return [
        f"A forecast made at epoch {audit.time.stop:,}, without training on, is that about {ahead.epochs:,} more "
        f"{what} would finish training, and take the group's held-out accuracy from {before} to {after}.",
        *["The loss is far from quadratic there, so that forecast is rough."] * (ahead.mismatch >= _DOUBTFUL),
    ]


def _remedies(audit: Audit) -> Section:
    """The summary quotes fixed remedies, so that held-out rows choose none: the middle weight and the threshold."""
    weights = [each for each in audit.remedies if each.kind == "weight"]
    shifted = [each for each in audit.remedies if each.kind == "threshold"]
    gist = [
        text
        for each in (*weights[(len(weights) - 1) // 2 :][:1], *shifted)
        for text in _describe_remedy_cost(audit, each)
    ]
    if not audit.group_columns:
        gist.append(
            "No threshold was moved: the table's columns do not determine the mask, which may encode the label."
        )
    elif not shifted:
        gist.append("No threshold was moved, as the group trails on no label in the training rows.")
    more = ["A moved threshold treats people differently by their attribute when deciding, which the law may forbid."]
    return Section("Remedies", gist, more if shifted and audit.cells[0].attribute is not None else [])


def _describe_remedy_cost(audit: Audit, remedy: Remedy) -> list[str]:
    both, changes = (audit.remedies[0], remedy), remedy.cell_changes
    how = f"A weight of {remedy.setting:.3g}" if remedy.kind == "weight" else f"A {remedy.name}"
    effect = f"{how} takes the group's accuracy from {' to '.join(percent(x.accuracy.minority.value) for x in both)}."
    if all(change.value == 0 and not change.error > 0 for change in changes if change.rows):
        return [f"{how} changes the accuracy of no held-out row."]
    losers = [number for number, change in enumerate(changes) if change.clear and change.value < 0]
    if not losers:
        return [effect, "No cell loses more than two standard errors of accuracy."]
    worst = min(losers, key=lambda number: changes[number].value)
    span = " to ".join(percent(each.cells[worst].value) for each in both)
    return [effect, f"Rows where {audit.cells[worst].name} lose most: {span}."]
