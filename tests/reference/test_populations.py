"""One test for each case in populations/cases.json."""

import json

import numpy as np
import polars as pl
from scipy.special import logsumexp

import irt_core
from irt_core.reporting.regression import solve_mean_information
from support.analysis import adjustment, analysis
from support.irt import log_likelihoods
from support.multigroup import multigroup
from support.reference import compare


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("--reference") / "populations"
    listing = folder / "cases.json"
    cases = json.loads(listing.read_text()) if listing.exists() else []
    metafunc.parametrize(("case", "folder"), [(c, folder) for c in cases], ids=[c["id"] for c in cases])


def test_case(case, folder):
    compare(KINDS[case["kind"]](case, folder), case["expected"], case["tolerance"])


def latent_regression(case, folder):
    persons, items = (pl.read_csv(folder / case[key], infer_schema_length=None) for key in ("input", "items"))
    covariates, weights = (
        persons.select(case["args"]["covariates"]),
        persons[case["args"]["weight"]].to_numpy(),
    )
    result = irt_core.plausible_values(persons, items, covariates=covariates, weights=weights, n=40)
    means, covariances = result.posterior_mean, result.posterior_covariance
    values = np.array([result.values[name] for name in result.dimensions])
    populations = {}
    for name in case["expected"]["population"]:
        members = persons.select(POPULATIONS[name]).to_series().to_numpy()
        shares = weights[members] / weights[members].sum()
        mean, within = shares @ means[members], np.tensordot(shares, covariances[members], 1)
        populations[name] = {"mean": mean, "cov": np.cov(means[members].T, aweights=shares, ddof=0) + within}
        # Drawing the coefficients about doubles the Monte Carlo variance.
        error = np.sqrt(2 * within.diagonal() * (shares @ shares) / 40)
        assert (abs(values[:, members].mean(axis=2) @ shares - mean) < 4 * error).all(), name
    prior_means = result.coefficients[0] + covariates.to_numpy() @ result.coefficients[1:]
    return {
        "beta": result.coefficients,
        "sigma": result.covariance,
        "loglik": weights @ marginal(persons, items, prior_means, result.covariance) / weights.mean(),
        "posterior_mean": means[:20],
        "posterior_cov": covariances[:20],
        "population": populations,
        "reliability": result.table["reliability"],
        "beta_se": standard_errors(result.model, covariates.to_numpy()),
    }


POPULATIONS = {
    "all": pl.col("person").is_not_null(),
    "female": pl.col("female") == 1,
    "male": pl.col("female") == 0,
    "migrant": pl.col("migrant") == 1,
}


def marginal(persons, items, means, sigma):
    """Each person's log-likelihood by quadrature, with the prior split into one factor a dimension."""
    nodes, precision = np.linspace(-6, 6, 61 if len(sigma) < 3 else 37), np.linalg.inv(sigma)
    grid = np.stack(np.meshgrid(*[nodes] * len(sigma), indexing="ij"), axis=-1)
    sums, constant = np.exp(-0.5 * ((grid @ precision) * grid).sum(axis=-1))[None], 0
    for d, (_, rows) in enumerate(items.sort("dimension").group_by("dimension", maintain_order=True)):
        parameters = {
            row["item"]: {key: row[key] for key in "abc"}
            | {"tau": (row["tau1"], row["tau2"]) if row["max_score"] == 2 else (0.0,)}
            for row in rows.to_dicts()
        }
        logs = log_likelihoods(persons, parameters, nodes) + np.outer(means @ precision[d], nodes)
        total = logsumexp(logs, axis=1)
        sums = np.exp(logs - total[:, None])[:, None] @ sums.reshape(len(sums), len(nodes), -1)
        constant += total + np.log(nodes[1] - nodes[0])
    density = -0.5 * (((means @ precision) * means).sum(axis=1) + np.linalg.slogdet(2 * np.pi * sigma)[1])
    return np.log(sums.ravel()) + constant + density


def standard_errors(model, covariates):
    """From the information of the coefficients, which are fitted on standardised covariates."""
    gradients = np.diag(np.r_[1, 1 / covariates.std(axis=0)])
    gradients[0, 1:] = -covariates.mean(axis=0) / covariates.std(axis=0)
    errors = np.empty((len(gradients), len(model.dimensions)))
    for term, d in np.ndindex(errors.shape):
        gradient = np.outer(gradients[term], np.diag(model.likelihoods.unit)[d])
        errors[term, d] = np.sqrt(np.vdot(gradient, solve_mean_information(model.regression, gradient, 1e-6)))
    return errors


KINDS = {
    "latent_regression": latent_regression,
    "analysis": analysis,
    "adjustment": adjustment,
    "multigroup": multigroup,
}
