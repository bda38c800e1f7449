"""Each figure among a report's findings is checked against the predictions or the intervals that it puts into words."""

import html
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

import leastwise as lw
from leastwise import plots
from leastwise.report import page as report_page
from tests.support import CASES, close, mixed_frame

FRAME = mixed_frame(400)
FRAME = FRAME.assign(after=(FRAME.h == "v") * 1, treated=FRAME.fold % 2, firm=np.arange(400) % 20)
FRAME = FRAME.assign(day=pd.date_range("2020-01-01", periods=400, freq="3D"))
FRAME["y"] += 4 * FRAME.after * FRAME.treated + 0.5 * FRAME.x * FRAME.after
FIGURE = r"([\d,.]+)(?:%| percentage points)? ?(higher|lower)?"
DRAWN = report_page._drawn


@pytest.fixture
def report(tmp_path, monkeypatch):
    """The sentences of the findings, in order. Drawing is slow, and is left to the tests that ask for it."""
    monkeypatch.setattr(report_page, "_drawn", lambda plot: "")

    def report(fit, data=FRAME, **wishes):
        fit.report(data, tmp_path / "r.html", **wishes)
        report.page = (tmp_path / "r.html").read_text()
        section = report.page.split('id="findings"')[1].split("How far to trust")[0]
        report.pictures = section.count("<figure>")
        texts = re.findall(r"<(?:p|li|h3)\b[^>]*>(.*?)</(?:p|li|h3)>", section, re.DOTALL)
        return [" ".join(html.unescape(re.sub(r"<[^>]*>", "", text)).split()) for text in texts]

    return report


def assert_says(sentence, words, value, bounds=None):
    """That the figures are these, rounded. `words` has ... in the place of the first."""
    before, after = map(re.escape, words.split("..."))
    match = re.fullmatch(rf"{before}{FIGURE} {after}(?: \(95% interval: {FIGURE} to {FIGURE}\))?\.", sentence)
    assert match, sentence
    size, side, near, _, far, far_side = match.groups()
    assert side == ("higher" if value > 0 else "lower")
    assert (near is None) == (bounds is None)
    assert far_side in (side, None)
    for shown, right in zip([size, near, far], [value, *sorted(bounds or (), key=abs)], strict=False):
        digits = shown.replace(",", "")
        place = 10.0 ** -len(digits.split(".")[1]) if "." in digits else max(1, 0.01 * float(digits))
        assert abs(float(digits) - abs(right)) <= 0.501 * place, sentence


def figures_of(fit, expression, natural=lambda value: value):
    table = fit.estimate(expression)
    return natural(table["estimate"][0]), [natural(table["lower"][0]), natural(table["upper"][0])]


def percent(log):
    return 100 * np.expm1(log)


def test_the_strongest_lead_and_an_unclear_one_is_no_finding(report):
    fit = lw.ols("y ~ w + treated + z + x", FRAME)
    assert fit["w"].lower < 0 < fit["w"].upper
    lines = report(fit)
    assert_says(lines[0], "y is ...for each increase of 1 in x", *figures_of(fit, "x"))
    assert_says(lines[1], "y is ...for each increase of 1 in z", *figures_of(fit, "z"))
    assert_says(lines[2], "y is ...where treated is 1 than where it is 0", *figures_of(fit, "treated"))
    assert lines[3] == "What the data does not settle"
    assert lines[4].startswith("It is not clear whether y is higher or lower for each increase of 0.1 in w (95%")


@pytest.mark.slow
@pytest.mark.parametrize("focus", ["w", ["w"], "log(w)"])
def test_the_focus_leads_even_when_it_is_unclear(focus, report):
    lines = report(lw.ols("y ~ x + log(w)", FRAME), focus=focus, title="Pay & <b>conditions</b>")
    assert lines[0].startswith("It is not clear whether y is higher or lower for each 10% increase in w")
    assert lines[1] == "Other findings"
    for tag in ("title", "h1"):
        assert f"<{tag}>Pay &amp; &lt;b&gt;conditions&lt;/b&gt;</{tag}>" in report.page
    assert f"title='Pay & <b>conditions</b>', focus={focus!r})" in html.unescape(report.page)


def test_bad_wishes_write_nothing(tmp_path):
    fit = lw.ols("y ~ x", FRAME)
    for wishes, message in (({"focus": "X"}, "Did you mean 'x'"), ({"focus": 1}, "no name"), ({"title": 3}, "as text")):
        with pytest.raises(lw.LeastwiseError, match=message):
            fit.report(FRAME, tmp_path / "r.html", **wishes)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("function", "base"), [("log", np.e), ("log10", 10)])
def test_logarithms_are_told_in_percent(function, base, report):
    fit = lw.ols(f"{function}(y) ~ log2(z) + x + h + log(x^2 / w)", FRAME, cov="HC3")
    lines = report(fit, focus=["z", "hv", "log(x^2 / w)"])
    step = f"{np.log(base)} * log2(z) * log2(1.1)"
    assert_says(lines[0], "y is ...for each 10% increase in z", *figures_of(fit, step, percent))
    assert_says(lines[1], "y is ...where h is v than where it is u", *figures_of(fit, f"{np.log(base)} * hv", percent))
    assert "for each 10% increase in x^2/w" in lines[2]


def test_a_yes_or_no_is_told_in_percentage_points(report):
    fit = lw.ols("high ~ x", FRAME.assign(high=FRAME.y > 28))
    (line, _) = report(fit, FRAME.assign(high=FRAME.y > 28))
    assert "percentage points" in line
    assert_says(line, "The chance that high is TRUE is ...for each increase of 1 in x", *figures_of(fit, "100 * x"))


def test_steps_suit_the_units(report):
    frame = FRAME.assign(area=FRAME.x * 900, y=FRAME.y * 5000 + np.arange(400) * 200)
    fit = lw.ols("y ~ I(area / 1000) + day", frame)
    lines = report(fit, frame, focus=["area", "day"])
    assert_says(lines[0], "y is ...for each increase of 1,000 in area", *figures_of(fit, "I(area/1000)"))
    assert_says(lines[1], "y is ...for each year later in day", *figures_of(fit, "365.25 * day"))


def test_an_interaction_gives_the_slope_in_each_group(report):
    fit = lw.ols("y ~ h * x + z + g", FRAME, cluster="firm")
    lines = report(fit)
    average = figures_of(fit, f"x + {(FRAME.h == 'v').mean()} * hv:x")
    assert_says(lines[0], "y is ...for each increase of 1 in x, averaged over the rows", *average)
    assert lines[1] == "The link between x and y depends on h."
    assert_says(lines[2], "When h is u, y is ...for each increase of 1 in x", *figures_of(fit, "x"))
    assert_says(lines[3], "When h is v, y is ...for each increase of 1 in x", *figures_of(fit, "x + hv:x"))
    (main,) = (line for line in lines if "where h is v" in line)
    at_the_mean = figures_of(fit, f"hv + {FRAME.x.mean()} * hv:x")
    assert_says(main, "y is ...where h is v than where it is u, averaged over the rows", *at_the_mean)
    assert report.pictures == 1


def test_an_unclear_interaction_is_not_claimed(report):
    fit = lw.ols("y ~ z * g + x * h", FRAME)
    assert fit.test("z:g").p > 0.05
    lines = report(fit, focus="z")
    average = figures_of(fit, f"z + {(FRAME.g == 'b').mean()} * z:gb + {(FRAME.g == 'c').mean()} * z:gc")
    assert_says(lines[0], "y is ...for each increase of 1 in z, averaged over the rows", *average)
    assert lines[4] == "It is not clear whether the link between z and y depends on g."


@pytest.mark.slow
def test_slopes_within_groups_are_not_said_to_differ_because_they_are_not_zero(report):
    frame = FRAME.assign(y=FRAME.y - 0.5 * FRAME.x * FRAME.after)
    nested = report(lw.ols("y ~ g / x + z + after * treated", frame), frame, focus="x")
    assert nested[4] == "It is not clear whether the link between x and y depends on g."
    assert nested == report(lw.ols("y ~ g * x + z + after * treated", frame), frame, focus="x")


def test_an_event_study_is_told_against_its_first_period(report):
    frame = FRAME.assign(t=np.arange(400) // 100, treated=FRAME.firm % 2)
    frame["y"] += 9 * frame.treated * (frame.t > 1)
    right = lw.ols("y ~ treated * factor(t) + x | firm", frame)
    lines = report(lw.ols("y ~ treated:factor(t) + x | firm + t", frame), frame, focus="treated")
    assert lines[0] == "The link between treated and y depends on t."
    words = "When t is 3, on top of the change when it is 0, y is ...where treated is 1 than where it is 0"
    assert_says(lines[3], words, *figures_of(right, "treated:factor(t)3"))
    assert not any("groups of t" in line for line in lines)


DIFFERENCE = (
    "By the difference in differences, y is ...where both treated is 1 and after is 1 than their separate effects "
    "would make it"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terms", "name", "groups"),
    [
        ("treated * after + x", "treated:after", True),
        ("treated + after + I(treated * after) + x", "I(treated * after)", True),
        ("treated * after + x | fold + h", "treated:after", False),
        ("treated:after + x | fold + h", "treated:after", False),
    ],
)
def test_a_difference_in_differences(terms, name, groups, report):
    fit = lw.ols(f"y ~ {terms}", FRAME, cov="HC1")
    lines = report(fit, focus=name)
    assert_says(lines[0], DIFFERENCE, *figures_of(fit, name))
    assert report.pictures == int(groups)
    if groups:
        words = "When after is 1, y is ...where treated is 1 than where it is 0"
        assert_says(lines[2], words, *figures_of(fit, f"treated + {name}"))
    else:  # the fixed effects hold the groups' own levels, so nothing may be said of those
        assert not any("where after is 1" in line or "where treated is 1" in line for line in report(fit))


@pytest.mark.slow
def test_a_focus_on_one_factor_leads_with_its_effect_if_its_interaction_is_not_clear(report):
    frame = FRAME.assign(y=FRAME.y - 4 * FRAME.after * FRAME.treated + 5 * FRAME.treated)
    fit = lw.ols("y ~ treated * after + x", frame)
    assert fit["treated:after"].p > 0.05
    words = "y is ...where treated is 1 than where it is 0, averaged over the rows"
    average = figures_of(fit, f"treated + treated:after * {frame.after.mean()}")
    alone = report(fit, frame, focus="treated")
    assert_says(alone[0], words, *average)
    assert alone[3].startswith("By the difference in differences, it is not clear")
    together = report(fit, frame, focus="treated:after")
    assert together[0] == alone[3]
    assert_says(together[3], words, *average)


def test_an_empty_cell_does_not_hide_the_change_in_the_other_groups(report):
    first, *_, last = sorted(set(FRAME.g))
    frame = FRAME[(FRAME.g != last) | (FRAME.treated == 0)]
    frame = frame.assign(y=frame.y + 9 * frame.treated)
    fit = lw.ols("y ~ treated * g", frame)
    lines = report(fit, frame, focus="treated")
    words = f"When g is {first}, y is ...where treated is 1 than where it is 0"
    assert_says(lines[1], words, *figures_of(fit, "treated"))
    assert any(line.startswith(f"When g is {last}, the data cannot say") for line in lines)


def test_a_clear_level_comes_before_one_that_is_not(report):
    arm = np.array(["control", "placebo", "pill"])[np.arange(400) % 3]
    frame = pd.DataFrame(
        {"arm": np.char.replace(arm, "pill", "tablet"), "y": np.arange(400) // 3 % 5 + 2.0 * (arm == "pill")}
    )
    lines = report(lw.ols("y ~ arm", frame), frame)
    assert "higher where arm is tablet than where it is control" in lines[1]
    assert lines[-2].startswith("It is not clear")


def test_an_offset_counts_in_what_a_column_does(report):
    frame = FRAME.assign(w=np.arange(400) // 2 + 1.0)
    frame["y"] = frame.w * np.tile([0.9, 1.1], 200)  # so log(w) has the coefficient 0 beside its offset
    assert report(lw.ols("log(y) ~ log(w) + offset(log(w))", frame), frame)[0] == "y changes with w."
    lines = report(lw.ols("log(y) ~ x + offset(log(w))", frame), frame, focus="w")
    assert lines[0].startswith("w is an offset")


@pytest.mark.slow
@pytest.mark.parametrize("terms", ["z + I(z^2)", "poly(z, 2)", "ns(z, df = 3)"])
def test_a_curve_gets_a_picture_and_is_told_in_stages(terms, report):
    frame = FRAME.assign(y=FRAME.y - 1.5 * (FRAME.z - 5.5) ** 2)
    fit = lw.ols(f"y ~ {terms} + x", frame)
    lines = report(fit, frame)
    assert lines[0] == "y changes with z."
    assert report.pictures == 1
    for line in lines[1:3]:
        end, start = map(float, re.search(r"z is (\S+) than where it is (\S+) ", line).groups())
        pair = fit.pairs(frame, "z", at={"z": [end, start]})
        words = f"y is ...where z is {end:g} than where it is {start:g}"
        assert_says(line, words, pair["estimate"][0], [pair["lower"][0], pair["upper"][0]])
    assert "higher where z is 5 " in lines[1]


@pytest.mark.slow
def test_the_widest_gap_among_many_levels_allows_for_its_choice(report):
    frame = FRAME.assign(y=FRAME.y + FRAME.firm)
    fit = lw.ols("y ~ factor(firm) + x", frame)
    pairs = fit.pairs(frame, "firm")
    k = np.abs(pairs["estimate"]).argmax()
    low, high = pairs["contrast"][k].split(" - ")
    lines = report(fit, frame, focus="firm")
    assert lines[0] == "y differs between the 20 groups of firm."
    words = f"At the extremes, y is ...where firm is {high} than where it is {low}"
    assert_says(lines[1], words, -pairs["estimate"][k], [pairs["lower"][k], pairs["upper"][k]])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_no_stated_effect_could_be_zero(seed, report):
    frame = FRAME.assign(y=np.random.default_rng(seed + 1).normal(size=400) + 0.1 * FRAME.x * FRAME.treated)
    lines = report(lw.ols("y ~ x * treated + poly(z, 2) + g * h + w", frame), frame)
    for line in lines:
        is_stated = re.search(r" is [\d.]+ (higher|lower)", line) is not None
        assert is_stated == (re.search(r"interval: [\d.]+ to ", line) is not None)
        assert ("not clear" in line) or not re.search("lower to .* higher", line)


def test_what_cannot_be_estimated_or_judged_is_said_to_be_so(report):
    frame = FRAME.assign(twice=2 * FRAME.x, one=1.0)
    lines = report(lw.ols("y ~ x + twice + one", frame), frame, focus=["x", "one"])
    assert lines[0].startswith("The data cannot say whether y is higher or lower for each increase of 1 in x")
    assert lines[1] == "one is the same in every row, so the data says nothing of it."
    assert report(lw.ols("y ~ h", FRAME, cluster="h"))[1].startswith("There is no standard error to judge")


def test_a_penalised_fit_speaks_only_of_its_predictions(report):
    fit = lw.ridge("y ~ x + z", FRAME, alpha=50)
    lines = report(fit)
    assert_says(lines[0], "Predicted y is ...for each increase of 1 in x", fit["x"].coef)
    assert "any true effect could be zero" in lines[-1]
    assert report(lw.lasso("y ~ x + w + day", FRAME, alpha=1))[1] == "The predictions do not change with: w, day."


@pytest.mark.slow
def test_a_report_reads_a_stream_once(report, monkeypatch):
    fit = lw.ols("log(y) ~ poly(x, 2) * g + day", FRAME)
    expected = report(fit)
    monkeypatch.setattr(report_page, "_drawn", DRAWN)
    assert report(fit, pa.Table.from_pandas(FRAME).to_reader(max_chunksize=70)) == expected


def test_the_plot_of_an_effect_shows_the_means():
    fit = lw.ols("log(y) ~ poly(x, 2) * g + z + h", FRAME, cov="HC3")
    ax = plots.effect(fit, FRAME, "x", by="g", level=0.9, scale="response", ax=Figure().subplots())
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["g = a", "g = b", "g = c"]
    assert ax.get_ylabel() == "median y"
    x, y = ax.lines[1].get_data()
    close([x[0], x[-1]], [FRAME.x.min(), FRAME.x.max()])
    means = fit.means(FRAME, "x", at={"x": x, "g": "b"}, level=0.9)
    close(y, np.exp(means["estimate"]))
    close(
        np.unique(ax.collections[1].get_paths()[0].vertices[:, 1]), np.exp(np.sort([*means["lower"], *means["upper"]]))
    )
    ax = plots.effect(fit, FRAME, "g", by="x", ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_xticklabels()] == ["a", "b", "c"]
    close(
        ax.lines[1].get_ydata(), fit.means(FRAME, "g", at={"x": round(FRAME.x.mean() + FRAME.x.std(), 1)})["estimate"]
    )


def test_plots_of_other_fits():
    absorbed = lw.ols("y ~ x + day | firm", FRAME, cluster="firm")
    ax = plots.effect(absorbed, FRAME, "x", ax=Figure().subplots())
    assert "relative to the average row" in ax.get_title("right")
    x, y = ax.lines[0].get_data()
    close(y, FRAME.y.mean() + (x - FRAME.x.mean()) * absorbed["x"].coef)
    top = y[-1] + (x[-1] - FRAME.x.mean()) * (absorbed["x"].upper - absorbed["x"].coef)
    close(ax.collections[0].get_paths()[0].vertices[:, 1].max(), top)
    assert plots.effect(absorbed, FRAME, "day", ax=Figure().subplots()).lines[0].get_xdata().dtype.kind == "M"
    assert not plots.effect(lw.ridge("y ~ x + z", FRAME, alpha=1), FRAME, "z", ax=Figure().subplots()).collections
    with pytest.raises(lw.LeastwiseError, match="firm makes 20 groups, and it can show 12"):
        plots.effect(lw.ols("y ~ x + factor(firm)", FRAME), FRAME, "x", by="firm")


@pytest.mark.slow
def test_levels_that_are_single_clusters_are_no_finding(report):
    fit = lw.ols("y ~ x + g", FRAME, cluster="g")
    assert any("the fit follows one cluster" in note for note in fit.notes)
    for wishes in ({}, {"focus": "g"}):
        (about_g,) = [sentence for sentence in report(fit, **wishes) if re.search(r"\bg\b", sentence)]
        assert about_g.startswith("There is no standard error to judge whether y differs between the 3 groups")
    assert [
        sentence for sentence in report(lw.ols("y ~ x + g", FRAME, cluster="firm")) if re.search(r"\bg\b", sentence)
    ]


@pytest.mark.slow
def test_chance_among_many_columns_is_no_finding(report):
    random = np.random.default_rng(3)
    frame = pd.DataFrame(random.normal(size=(300, 41)), columns=[*(f"x{k}" for k in range(40)), "y"])
    fit = lw.ols("y ~ .", frame)
    lucky = fit.terms[fit.p.argmin()]
    assert 0.05 / 40 < fit.p.min() < 0.05
    assert not report_page.gather_report_data(fit, frame).findings.clear
    assert any("could be chance" in sentence and lucky in sentence for sentence in report(fit, frame))
    assert "95% interval" in report(fit, frame, focus=lucky)[0]


@pytest.mark.slow
def test_a_factor_is_judged_by_its_f_test():
    rates = []
    for seed in range(60):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame({"g": random.choice(list("abcde"), 100), "y": random.normal(size=100)})
        frame["y"] += 0.6 * (frame.g == "c")
        fit = lw.ols("y ~ g", frame)
        rates.append(bool(report_page.gather_report_data(fit, frame).findings.clear))
        assert fit.f_p < 0.05 or not rates[-1]
    assert 0.2 < np.mean(rates) < 0.6


@pytest.mark.parametrize("call", [lw.ridge, lw.lasso])
def test_a_penalised_fit_that_does_not_predict_has_no_findings(call, report):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 6)), columns=list("abcdey"))
    assert "There are no findings" in " ".join(report(call("y ~ .", frame), frame))


def test_an_effect_is_averaged_over_the_rows(report):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"race": random.choice(list("abc"), 600, p=[0.85, 0.1, 0.05]), "train": np.arange(600) % 2})
    frame["y"] = 0.3 * frame.train + random.normal(size=600)
    fit = lw.ols("y ~ train * race", frame)
    average = fit.slopes(frame, "train")
    assert fit.pairs(frame, "train", at={"train": [0, 1]})["p"][0] > 0.05 > average["p"][0]
    words = "y is ...where train is 1 than where it is 0, averaged over the rows"
    bounds = [average["lower"][0], average["upper"][0]]
    assert_says(report(fit, frame, focus="train")[0], words, average["estimate"][0], bounds)


def test_what_rests_on_one_row_is_no_finding(report):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=80), "y": random.normal(size=80), "kind": "usual"})
    frame.loc[0, ["x", "y"]] = 12.0
    frame.loc[1, ["kind", "y"]] = "odd", 8.0
    fit = lw.ols("y ~ x + kind", frame)
    assert fit.p[1:].max() < 1e-4
    assert not report_page.gather_report_data(fit, frame).findings.clear
    assert sum(line.startswith("A single row decides") for line in report(fit, frame)) == 2


def test_a_typical_miss_is_the_median(report):
    frame = FRAME.assign(y=FRAME.x + np.random.default_rng(0).standard_t(2, 400))
    fit = lw.ols("y ~ x", frame)
    report(fit, frame)
    assert (
        f"Half of the rows that it was fitted to are within {np.median(np.abs(fit.residuals(frame))):.3f}"
        in report.page
    )


def test_nested_factors_are_not_said_to_interact(report):
    frame = pd.read_csv(CASES / "answers" / "nested.csv")
    fit = lw.ols("y ~ feed + zone/site", frame)
    lines = report(fit, frame, focus="zone")
    gap = fit.pairs(frame, "zone")
    words = "y is ...where zone is south than where it is north, with the levels of site weighted equally"
    assert_says(lines[0], words, -gap["estimate"][0], [gap["lower"][0], gap["upper"][0]])
    assert not any("depends on" in line for line in lines)


def test_the_extremes_say_when_they_leave_out_a_group_of_one_row(report):
    frame = FRAME.assign(kind=FRAME.firm % 6, y=FRAME.y + 5 * (FRAME.firm % 6))
    frame.loc[0, ["kind", "y"]] = 9, 500.0
    assert report(lw.ols("y ~ factor(kind)", frame), frame)[1].startswith(
        "At the extremes among groups of several rows"
    )


def test_main_effects_that_absorbed_effects_take_in_are_no_fault():
    frame = pd.read_csv(CASES / "answers" / "did.csv")
    assert lw.ols("y ~ treated * post | firm + year", frame).check(frame)["collinearity"].verdict == "minor"
