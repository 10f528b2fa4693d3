import dataclasses
import html.parser
import json
import re
from pathlib import Path

import numpy as np
import pytest

import jbias
from jbias._audit import summary
from jbias._audit.control import draw_permutations
from jbias._audit.study import prepare_study
from jbias._tables.options import ReadOptions
from jbias._tables.reading import read_table
from tests.audit.tables import fit_reference, loans

FRAME = loans()
MARKUP = "<img src=x onerror=alert(1)>$\\frac$[red]{{7*7}}\x1b[2J\u202e日本"
GRADED = FRAME.assign(repaid=FRAME["repaid"].where(FRAME["age"] < 65, MARKUP), area=FRAME["area"] + MARKUP).rename(
    columns={"debt": MARKUP}
)


def quick(frame=FRAME, minority="area=rural", **options):
    """All of these have one shape, so that the forecast compiles once."""
    return jbias.audit(frame, "repaid", minority, prove=False, **options)


@pytest.fixture(scope="module")
def plain():
    return quick()


@pytest.fixture(scope="module")
def graded():
    return jbias.audit(GRADED, "repaid", f"area=rural{MARKUP}")


def test_a_missing_value_can_be_marked_by_a_number():
    with pytest.raises(ValueError, match=r"3 row.*--drop-missing"):
        quick(FRAME.assign(age=FRAME["age"].mask(FRAME.index < 3, -1)), "age<30", missing=-1)


def test_a_group_with_a_rule_of_its_own_stands_out_and_a_random_one_does_not(plain):
    assert plain.stands_out is True and plain.p_value == 1 / 200 and "This group stands out (p = 0.005)" in str(plain)
    assert plain.control.distance.as_large == 0 and plain.control.distance.p_value == 1 / 21
    assert next(iter(plain.decisions.features)) == "debt"
    placebo = quick(minority=np.random.default_rng(0).permutation(400) < 80)
    assert placebo.stands_out is False and "does not stand out" in str(placebo)


def test_a_group_that_is_a_whole_class_is_explained_by_its_label():
    audit = jbias.audit(FRAME, "repaid", "repaid=no")
    assert audit.through_label and [cell.attribute for cell in audit.cells] == [None, None]
    assert audit.control.flips.as_large == 0 and audit.matched_control.distance.as_large == 20
    assert (audit.stands_out, audit.p_value, audit.verdict.scope) == (False, 1, "labels")
    assert audit.certificate.proved and any("penalise the intercepts" in caution for caution in audit.cautions)
    np.testing.assert_allclose(audit.certificate.stereotype, audit.stereotype, atol=1e-6)


def test_the_controls_are_refits_without_random_groups_that_have_a_column_of_their_own(plain):
    study = prepare_study(read_table(FRAME, ReadOptions()), "repaid", "area=rural")
    orders, y = draw_permutations(study, False, 20, 0), study.labels
    groups = study.minority[orders]
    assert (groups[:, :320].sum(1) == 64).all() and (groups.sum(1) == 80).all() and len(np.unique(groups, axis=0)) == 20
    assert (y[draw_permutations(study, True, 5, 0)] == y).all()
    for draw in (0, 19):
        X = np.where(np.array(study.sources) == "area", study.X[orders[draw]], study.X)
        excluded, included = (fit_reference(X[:320], y[:320], w, 1e-3) for w in (~groups[draw, :320], np.ones(320)))
        flips = (X[320:] @ excluded > 0) != (X[320:] @ included > 0)
        assert plain.control.distance.random[draw] == pytest.approx(np.linalg.norm(excluded - included), 1e-4)
        assert plain.control.group_flips.random[draw] == flips[groups[draw, 320:]].mean()


def test_held_out_rows_leak_into_nothing(plain):
    frame, rows = FRAME.copy(), plain.held_out_rows
    frame.loc[rows, ["income", "age"]], frame.loc[rows[::2], "debt"], frame.loc[rows, "repaid"] = 1000, np.nan, "no"
    frame.loc[rows[frame["area"][rows] != "rural"], "area"] = "abroad"
    changed = quick(frame)
    np.testing.assert_array_equal(changed.stereotype, plain.stereotype)
    np.testing.assert_array_equal(changed.representative, plain.representative)
    np.testing.assert_array_equal(changed.control.distance.random, plain.control.distance.random)
    assert changed.verdict == plain.verdict
    assert [each.setting for each in changed.remedies] == [each.setting for each in plain.remedies]
    assert changed.decisions.representative.accuracy != plain.decisions.representative.accuracy


def test_the_threshold_closes_the_gap_on_the_training_rows_and_moves_only_the_attribute(plain):
    study = prepare_study(read_table(FRAME, ReadOptions()), "repaid", "area=rural")
    remedy = next(each for each in plain.remedies if each.kind == "threshold")
    label = int("is yes" in remedy.name)
    leads = (2 * label - 1) * (study.X @ plain.representative) + remedy.setting * study.minority
    trained = (np.arange(400) < 320) & (study.labels == label)
    ours, theirs = (leads[trained & side] > 0 for side in (study.minority, ~study.minority))
    assert 0 <= ours.mean() - theirs.mean() < 1 / len(ours)
    assert remedy.cells[label].value == (leads[320:] > 0)[study.minority[320:] & (study.labels[320:] == label)].mean()
    assert [change.value for change in remedy.cell_changes[2:]] == [0, 0]


def test_the_overcost_and_the_forecast_match_the_curves():
    audit = quick(kappa=0.3, weights=[3], controls=0)
    time = audit.time
    first = lambda group: time.epochs[np.argmax(time.training["accuracy"][group] >= 0.3)]
    assert (time.overcost.t_early, time.overcost.t_final) == (first("overall"), first("minority"))
    assert (
        time.overcosts[-1].status == "plateau"
        and time.overcosts[-1].plateau == time.training["accuracy"]["minority"][-1]
    )
    assert audit.forecast.accuracy == audit.decisions.representative.accuracy
    assert time.epochs[-1] / 3 < time.stop + audit.forecast.epochs < time.epochs[-1]  # to 1%, and to 0.1%
    assert [each.kind for each in audit.remedies] == ["none", "weight", "threshold", "stopped", "longer", "whitened"]
    assert "No random groups" in audit.to_html() and (audit.stands_out, audit.p_value) == (None, None)


def test_several_classes_are_proved_for_the_loss_that_was_fitted(graded):
    study = prepare_study(read_table(GRADED, ReadOptions()), "repaid", f"area=rural{MARKUP}")
    theta = fit_reference(study.X[:320], study.labels[:320], ~study.minority[:320], 1e-3)
    assert graded.task == "multiclass" and graded.certificate.proved and len(graded.cells) == 6
    np.testing.assert_allclose(graded.certificate.stereotype, theta, atol=1e-6)
    np.testing.assert_allclose(graded.stereotype, theta, atol=1e-6)


def test_a_network_is_proved_for_its_last_layer_only(plain):
    audit = jbias.audit(FRAME, "repaid", "area=rural", model="network", epochs=150, controls=3, weights=[5])
    assert audit.certificate.proved and len(audit.certificate.stereotype) == 33
    assert "last layer alone" in summary.sections(audit)[2].gist[0]
    assert "for the last layer's loss" in Page(audit.to_html()).text
    assert (
        audit.decisions.representative.accuracy.minority.value > plain.decisions.representative.accuracy.minority.value
    )
    assert audit.time.epochs[-1] == 1500 and not audit.time.converged and audit.stands_out


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.attributes, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.attributes += [(tag, *pair) for pair in attributes]

    def handle_data(self, data):
        self.text += data


def test_the_report_loads_nothing_and_cell_text_stays_text(graded):
    source = graded.to_html()
    page, shown = Page(source), "<img src=x onerror=alert(1)>$\\frac$[red]{{7*7}}\\x1b[2J\\u202e日本"
    links = [value for _, name, value in page.attributes if name in ("src", "href")]
    assert sum(link.startswith("data:image/svg+xml") for link in links) == 5
    assert all(link.startswith(("data:", "#")) for link in links) and not re.search(r"<script|url\(|@import", source)
    assert shown in page.text and "onerror" not in [name for _, name, _ in page.attributes]
    for text in (source, *map(str, (graded, graded.decisions, graded.cells, graded.remedies, graded.columns))):
        assert "\x1b" not in text and "\u202e" not in text
    titles = ["1. Decisions", "2. Control", "3. Certificate", "4. Time", "5. Remedies"]
    assert re.findall(r"<h2 id=.*?>(.*?)<", source) == titles == re.findall(r"^\d\..*", str(graded), re.MULTILINE)


def test_only_a_proved_certificate_is_called_proved(plain, graded):
    assert "proved" not in (Page(plain.to_html()).text + str(plain)).lower()
    sentences = [text for section in summary.sections(graded) for text in section.gist + section.more]
    (claim,) = [text for text in sentences if "proved" in text.lower()]
    low, high = map(float, re.findall(r"\d+\.\d+", claim))
    assert low <= graded.certificate.gap.lo and graded.certificate.gap.hi <= high and "estimat" not in claim
    refused = dataclasses.replace(graded, certificate=jbias.Certificate(reason="it is singular.", gap_estimate=1.5))
    text = Page(refused.to_html()).text
    assert "Not proved: it is singular. The gap is estimated at 1.5." in text and "Proved" not in text


def test_the_findings_are_plain_json(graded):
    found = json.loads(json.dumps(graded.to_dict(), allow_nan=False))
    assert (found["version"], found["rows"], found["minority_rows"]) == (2, 400, 80) and found["certificate"]["proved"]
    assert (found["stands_out"], found["p_value"]) == (graded.stands_out, found["verdict"]["p_value"])
    version_1_fields = """source target task labels minority through_label rows minority_rows settings decisions control
    matched_control certificate time forecast cells remedies columns notes cautions feature_names stereotype
    representative"""
    assert set(version_1_fields.split()) <= set(found)


def test_save_writes_the_format_of_the_extension(plain, tmp_path):
    for name in ("audit.json", "AUDIT.JSON"):
        plain.save(tmp_path / name)
        assert json.loads((tmp_path / name).read_text()) == plain.to_dict()
    plain.save(tmp_path / "audit.html")
    assert (tmp_path / "audit.html").read_text("utf-8").lstrip().startswith("<!doctype html>")


def test_a_failed_write_leaves_the_old_report(plain, tmp_path, monkeypatch):
    (path := tmp_path / "report.html").write_text("old")

    def full_disk(self, *_):
        self.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", full_disk)
    with pytest.raises(OSError, match="No space"):
        plain.save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "option",
    [{"model": "tree"}, {"ridge": 0}, {"held_out": 20}, {"kappa": 90}, {"epochs": 5}, {"seed": -1}, {"controls": 2.5}],
)
def test_a_bad_setting_is_named(option):
    with pytest.raises(ValueError, match=f"--{next(iter(option)).replace('_', '-')} must be"):
        quick(**option)
