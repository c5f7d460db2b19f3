"""The estimators, on simulated states whose true gain is known."""

import json

import numpy as np
import pytest
from helpers import rowcall

from rowcall.rewards.gain import Draw, Gains, Measured, oracle_bound
from rowcall.rewards.stats.ridge import fit_ridge
from rowcall.rollout.gate.records import Arms, Draws
from rowcall.rollout.gate.units import Units
from rowcall.train.gain import findings
from rowcall.train.gain.forecasts import Forecast


def measured(think, search, **options):
    return Measured([Draw(y) for y in think], [Draw(y) for y in search], **options)


@pytest.mark.parametrize(("think", "search", "draws"), [(0.2, 0.7, 2), (0.6, 0.5, 4), (0.3, 0.3, 3)])
def test_the_estimators_are_exactly_unbiased(think, search, draws):
    outcomes = np.array(np.meshgrid(*[[0.0, 1.0]] * 2 * draws)).reshape(2 * draws, -1).T
    odds = np.repeat([think, search], draws)
    weights = np.where(outcomes, odds, 1 - odds).prod(axis=1)
    gains, gain = Gains([measured(row[:draws], row[draws:]) for row in outcomes]), search - think
    assert weights @ gains.gain == pytest.approx(gain)
    assert weights @ gains.theta == pytest.approx(gain**2) and gains.theta.min() < 0
    assert weights @ gains.risk(0.1) == pytest.approx((0.1 - gain) ** 2)
    parts = [weights @ part for part in gains.brier_parts(np.float64(0.35), np.float64(0.45))]
    noise = (think * (1 - think) + search * (1 - search)) / 2
    assert parts == pytest.approx([(0.4 - (think + search) / 2) ** 2, (0.1 - gain) ** 2 / 4, noise])


def test_the_brier_identity_holds_for_every_state_and_for_scores_between_0_and_1():
    rng = np.random.default_rng(0)
    rewards, (think, search) = rng.random((50, 2, 4)), rng.random((2, 50))
    gains = Gains([measured(*arms) for arms in rewards])
    direct = ((rewards - np.stack([think, search], axis=1)[:, :, None]) ** 2).mean(axis=(1, 2))
    assert gains.brier(think, search) == pytest.approx(direct, abs=1e-14)
    assert sum(gains.brier_parts(think, search)) == pytest.approx(direct, abs=1e-14)


def test_identical_requests_have_no_gain():
    gains = Gains([measured([0, 0, 1], [1, 1, 1], identical=True)])
    assert (gains.gain[0], gains.theta[0]) == (0, 0)
    assert sum(gains.brier_parts(0.2, 0.7)) == pytest.approx(gains.brier(0.2, 0.7))


def test_intervals_cover_at_about_their_nominal_rate():
    """States of a family share their gain, and one stratum is small but counts for half."""
    rng, covered, shifts = np.random.default_rng(0), [], {"large": 0.0, "small": 0.2}
    mean, second, unexplained = 0.1, 0.02 + 0.04, 0.01
    for _ in range(200):
        draws, forecast = [], []
        for family in range(120):
            stratum = "small" if family % 3 == 0 else "large"
            seen, unseen = rng.choice([-1, 1], 2) * [0.03**0.5, unexplained**0.5]
            for _ in range(2):
                odds = 0.4, 0.4 + shifts[stratum] + seen + unseen
                rewards = Arms(*((rng.random(4) < p).astype(float).tolist() for p in odds))
                draws.append(Draws(str(len(draws)), "", "", stratum, rewards, family))
                forecast.append(shifts[stratum] + seen)
        units = Units(draws)
        risk = units.gains.risk(np.array(forecast))
        found = [*map(units.bootstrap.estimate, (units.gains.gain, units.gains.theta, risk))]
        found.append(findings.share_of_variance(units, -risk, plus=1))
        truths = mean, second, unexplained, 1 - unexplained / (second - mean**2)
        covered.append([estimate.low <= truth <= estimate.high for estimate, truth in zip(found, truths, strict=True)])
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 4, abs=0.04)


def test_the_free_selector_never_sees_the_draws_that_it_is_scored_on():
    lucky = Gains([measured([0, 0], [1, 0])])
    assert lucky.free_selector(0, None, None)[0] == 0
    costly = Gains([Measured([Draw(0.5, 0)] * 4, [Draw(0.6, 20_000)] * 4)])
    held = (None, None), (None, 1000), (0.9, None)
    assert [costly.free_selector(0.01, *parts)[0] for parts in held] == pytest.approx([0.5, 0.4, 0.4])


def test_two_probes_are_paid_for_whether_or_not_they_agree():
    think = [Draw(1, 100, "a"), Draw(1, 100, "a"), Draw(0, 100, None), Draw(0, 100, None)]
    agree, score, tokens = Gains([Measured(think, [Draw(0.5, 1200)] * 4)]).two_probes()
    assert (*agree, *score, *tokens) == pytest.approx((1 / 6, 1 / 6 + 5 / 12, 200 + 1000))


def test_an_unjudged_answer_moves_both_arms_together():
    gains = Gains([Measured([Draw(None, 0, "a"), Draw(0)], [Draw(None, 0, "a"), Draw(None, 0, "b")])])
    assert [bound[0] for bound in gains.gain_bounds()] == [0, 0.5]


def test_the_oracle_bound_gives_the_papers_figure():
    assert oracle_bound(0.05675, 0.0490) == pytest.approx(0.0823, abs=5e-5)


def test_a_gate_pays_for_its_forecasts_and_ties_go_to_think():
    units = Units([Draws(str(n), str(n), "", "", Arms([0.5, 0.5], [n, n])) for n in (0, 1)])
    policy = findings.accuracy(units, Forecast(np.array([0.0, 0.5]), 0.0, tokens=1000.0), 0).policies[-1]
    assert (policy.search_rate, policy.utility, policy.over_search.mean) == pytest.approx((0.5, 0.73, 0.23))


def test_ridge_keeps_a_signal_and_shrinks_noise():
    rng = np.random.default_rng(0)
    seen, families = rng.normal(size=(300, 3)) * [1, 100, 0], list(map(str, range(300)))
    assert fit_ridge(seen, 2 + seen[:, 1] / 50, families).weights == pytest.approx([0, 0.02, 0], abs=1e-4)
    assert np.abs(fit_ridge(seen, rng.normal(size=300), families)(seen)).max() < 0.25


def test_report_reads_searchhorizonbench_records_and_calibrates_a_skewed_forecast(tmp_path):
    rng, files = np.random.default_rng(0), {"test": [], "development": [], "predictions": []}
    for number in range(500):
        think, search = 0.2 + 0.2 * rng.random(), 0.2 + 0.7 * rng.random()
        spent = {"reuse": 1000, "new": 8000}
        record = {
            "unit_id": f"u{number}", "task_id": f"t{number}", "actor_model": "m", "stratum": f"s{number % 2}",
            "rewards": {"reuse": (rng.random(4) < think).tolist(), "new": (rng.random(4) < search).tolist()},
            "reported_resources": {arm: [{"usage": {"total_tokens": n}}] * 4 for arm, n in spent.items()},
            "reward_cases": {arm: [str(case) for case in rng.integers(3, size=4)] for arm in spent},
            "support_component": f"c{number // 2}", "selection_page_disjoint": False,
        }  # fmt: skip
        record["rewards"] = {arm: list(map(float, values)) for arm, values in record["rewards"].items()}
        files["development" if number < 200 else "test"].append(record)
        raw = {"p_reuse_correct": 0.6 + think / 2, "p_new_correct": 0.5 + search / 2}
        forecast = {"status": "ok", "delta": raw["p_new_correct"] - raw["p_reuse_correct"], **raw}
        files["predictions"].append(
            {"unit_id": f"u{number}", **({"status": "parse_error"} if number == 499 else forecast)}
        )

    def report(*options):
        for name, records in files.items():
            (tmp_path / name).write_text("\n".join(map(json.dumps, records)))
        return rowcall("gain", "report", "test", "--predictions", "predictions", *options, cwd=tmp_path)

    found = json.loads(report("--development", "development", "--plots", "plots.png", "--json").stdout)
    raw, calibrated, prior = (found["forecasts"][name] for name in ("given", "calibrated", "global prior"))
    assert calibrated["brier"]["mean"]["mean"] < prior["brier"]["mean"]["mean"] < raw["brier"]["mean"]["mean"]
    assert calibrated["gain_r2"]["low"] > 0.3 > prior["gain_r2"]["high"]
    assert found["population"]["mean_gain"]["low"] < 0.25 < found["population"]["mean_gain"]["high"]
    assert len(found["learning_curves"]["calibrated"]) == 4 and len(found["two_probes"]) == 5
    assert (tmp_path / "plots.png").read_bytes().startswith(b"\x89PNG")
    assert "the prior is the test states' own mean" in report().stdout

    files["predictions"][-1]["status"] = "infra_error"
    assert "line 500: the status infra_error means" in report().stderr
    files["predictions"].pop()
    assert "no record of 1 of the units, such as u499" in report().stderr
