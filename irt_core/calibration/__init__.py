"""Calibration strategies and their covariances."""
