"""What the charts of the link rest on. The report uses it too, so it does not load matplotlib."""

import polars as pl

STATISTICS = {
    "rmsd_parameter": "RMSD",
    "rmsd_parameter_bc": "Bias-corrected RMSD",
    "rmsd_parameter_z": "Robust z of the RMSD",
    "rmsd_data": "RMSD from the responses",
    "rmsd_data_bc": "Bias-corrected RMSD from the responses",
    "rmsd_data_z": "Robust z of the RMSD from the responses",
    "lrt_chisq": "Likelihood-ratio χ²",
    "wald_chisq": "Wald χ²",
}


def successive(items: pl.DataFrame, neighbours: bool) -> pl.DataFrame:
    """Each item beside its last earlier row, whose columns end in `_before`.

    `items` has group, order, item and links_back, which becomes `used`. With `neighbours`, only
    successive cycles are compared.
    """
    items = items.sort("order", "item").with_columns(pl.col("order").rank("dense"))
    pairs = items.with_columns(pl.exclude("item").shift().over("item").name.suffix("_before"))
    step = pl.col("order") - pl.col("order_before")
    return pairs.filter(step == 1 if neighbours else step > 0).rename({"links_back": "used"})
