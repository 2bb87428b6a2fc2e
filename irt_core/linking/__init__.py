"""Linking separately calibrated cycles. Imports point down this list.

errors/       linking errors and standard errors, for every method
link          `link_groups` and its result; `inputs` and `vcov_forms` read its arguments, and `effects`
              computes each item's DIF under it
chains        how the steps' linking constants compose into each cycle's μ and σ
steps         the steps of a chain or the windows of a joint link, each fitted by one criterion
methods/      the criteria
equations     the form that every criterion has
losses        the loss functions, whose numba code is in `kernels`
covariance    the item parameters' sampling covariance
"""
