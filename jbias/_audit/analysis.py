"""From a prepared table and a learner to the findings of an audit."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from jbias._audit.cautions import find_constant_decision, list_cautions
from jbias._audit.compare import Comparison, compare
from jbias._audit.control import run_control
from jbias._audit.course import course
from jbias._audit.estimates import get_held_out_subjects
from jbias._audit.findings import Audit
from jbias._audit.learner import Change, Learner
from jbias._audit.membership import analyse_membership
from jbias._audit.proof import Losses
from jbias._audit.remedies import cells, remedies
from jbias._audit.study import Study
from jbias._audit.verdict import compute_verdict


def analyse_study(
    study: Study,
    learner: Learner,
    source: str | None,
    settings: dict[str, Any],
    controls: int,
    weights: Sequence[float] | None,
    kappa: float,
    prove: bool,
    bar: Any,
) -> Audit:
    learner = learner.replace_data(study.X[study.train], study.minority[study.train])
    without = Change(np.flatnonzero(study.minority[study.train]), 0.0)
    stereotype, seed = learner.fit(without), settings["seed"]
    head, seen = learner.head(study.X[study.held_out])
    losses, start = Losses(study, head), stereotype if head is learner else head.fit(without)
    with ThreadPoolExecutor(1) as aside:  # the fits go on while XLA compiles
        proof = aside.submit(lambda: (losses.certificate(start), losses.zones(start)) if prove else (None, None))
        path = learner.path()
        time = course(study, learner, path, kappa)
        ahead = aside.submit(losses.outlook, learner.last_layer(path.thetas[path.at(time.stop)]), seen)
        bar.update()
        against = lambda matched: run_control(study, learner, stereotype, matched, controls, seed) if controls else None
        plain, matched = against(False), against(True) if study.through_label else None
        membership = analyse_membership(study, learner)
        verdict = compute_verdict(study, learner, membership, seed) if controls else None
        bar.update()
        decisions = _decisions(study, learner, stereotype, seed)
        tried = remedies(study, learner, path, time.stop, weights, membership.is_observable)
        bar.update()
        certificate, zones = proof.result()
    predicted = study.task.decide(learner.scores(learner.representative[None], study.X[study.held_out])[0])
    return Audit(
        source=source,
        target=study.target,
        task=study.task.kind,
        labels=study.label_names,
        minority=study.group_name,
        group_columns=membership.columns if membership.is_observable else (),
        through_label=study.through_label or membership.scope != "group",
        rows=len(study.X),
        minority_rows=int(study.minority.sum()),
        settings=settings,
        verdict=verdict,
        decisions=decisions,
        constant_decision=find_constant_decision(study, predicted),
        control=plain,
        matched_control=matched,
        certificate=certificate,
        time=time,
        forecast=ahead.result(),
        cells=tuple(cells(study)),
        remedies=tried,
        columns=study.treatments,
        notes=study.notes,
        cautions=tuple(list_cautions(study, predicted, decisions, verdict)),
        feature_names=study.features,
        stereotype=stereotype,
        representative=learner.representative,
        training_rows=study.order[study.train],
        held_out_rows=study.order[study.held_out],
        zones=zones,
    )


def _decisions(study: Study, learner: Learner, stereotype: np.ndarray, seed: int) -> Comparison:
    rows, numeric = study.held_out, study.task.kind == "numeric"
    found = compare(
        lambda theta, X: learner.scores(theta[None], X)[0].T,
        stereotype,
        learner.representative,
        study.X[rows],
        study.targets[0, rows] if numeric else study.labels[rows],
        study.minority[rows],
        output="values" if numeric else "logits",
        cutoff=study.task.cutoff if numeric else None,
        feature_names=study.sources,
        seed=seed,
        subjects=get_held_out_subjects(study),
    )
    return dataclasses.replace(found, features={name: size for name, size in found.features.items() if size})
