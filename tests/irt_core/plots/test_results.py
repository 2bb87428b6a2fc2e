import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import irt_core


@pytest.fixture(scope="module")
def data():
    return irt_core.sim_trend_data(3, 1000, I=10, overlap=1.0, shifts={"A07": [0, 1.5, 1.5]}, seed=3)


@pytest.fixture(scope="module")
def calibration(data):
    return irt_core.calibrate(data)


def test_trend_shows_the_means_and_the_intervals_of_their_changes(data):
    trend = irt_core.estimate_trend(data, ref="2")
    figure = trend.plot()
    (axes,) = figure.axes
    assert axes.lines[-1].get_ydata() == pytest.approx(trend.mean)
    assert [label.get_text() for label in axes.get_xticklabels()] == ["1", "2", "3"]
    first, reference, last = axes.collections[0].get_segments()
    earlier, _, later = trend.changes.filter(statistic="mean")["lower", "upper"].to_numpy()
    assert first[:, 1] == pytest.approx(-earlier[::-1])
    assert last[:, 1] == pytest.approx(later)
    assert len(reference) == 0
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(("pars", "effect"), [("b", "dif_effect"), ("a", "slope_effect")])
def test_link_shows_each_steps_items_by_name(calibration, pars, effect):
    link = irt_core.link_groups(calibration, method="mgm", exclude=["A01"])
    for axes, group in zip(link.plot(pars).axes, "23", strict=True):
        effects = link.dif.filter(group=group)
        _, used, left_out = (line.get_xydata() for line in axes.lines)
        moves = np.diff(np.log(used) if pars == "a" else used)[:, 0]
        assert moves == pytest.approx(effects.filter("in_link")[effect].to_numpy())
        assert len(left_out) == 1
        assert {text.get_text().split()[0] for text in axes.texts} == set(effects["item"])


def test_item_that_only_a_middle_step_drops_is_marked_there():
    rows = [
        (str(g), f"I{i}", 1.0, i / 4 + 0.01 * ((i * g) % 3) + 2.0 * (i == 0 and g >= 3))
        for g in (1, 2, 3, 4)
        for i in range(9)
    ]
    link = irt_core.link_groups(pl.DataFrame(rows, ["group", "item", "a", "b"], orient="row"), loss="mad")
    assert link.in_link[:, 0].all()
    (crosses,) = (line for line in link.plot().axes[1].lines if line.get_marker() == "X")
    assert np.diff(crosses.get_xydata()).max() == pytest.approx(2, abs=0.05)


def test_unknown_parameter_is_refused(calibration):
    with pytest.raises(irt_core.IrtError, match="is unknown"):
        irt_core.link_groups(calibration).plot("c")


@pytest.mark.parametrize("method", ["rmsd", "wald"])
def test_drift_puts_the_flagged_item_first_and_beyond_its_cutoff(calibration, method):
    dif = irt_core.detect_dif(calibration, method)
    axes = dif.plot().axes[-1]
    widths = [bar.get_width() for bar in axes.patches]
    assert axes.get_yticklabels()[0].get_text() == "A07"
    assert widths == sorted(widths, reverse=True)
    assert widths[0] > axes.lines[0].get_xdata()[0] > widths[-1]
    assert axes.patches[0].get_facecolor() != axes.patches[-1].get_facecolor()


def test_results_show_as_tables_in_a_notebook(data, calibration):
    renamed = dict(zip(["<i>1", "2", "3"], data.values(), strict=True))
    trend, link = irt_core.estimate_trend(renamed), irt_core.link_groups(calibration)
    results = [data, calibration, calibration.vcov, calibration.parameters, trend, link]
    results += [
        irt_core.linking_error(link),
        irt_core.detect_dif(calibration),
        irt_core.linking_design(renamed),
    ]
    results += [irt_core.estimate_population(trend), irt_core.person_scores(trend)]
    for result in results:
        assert "<td>" in result._repr_html_()
        assert "<i>" not in result._repr_html_()


@pytest.mark.slow
def test_matplotlib_loads_only_for_a_plot():
    code = (
        "import sys, irt_core, trendlink.flows.cli as cli; cli.parsers();"
        "[getattr(irt_core, name) for name in irt_core.__all__]; assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
