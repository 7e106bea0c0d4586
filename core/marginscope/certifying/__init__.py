"""Optimize a Gaussian posterior over a model's weights against the PAC-Bayes-kl bound."""

from marginscope.certifying.certified import CertifiedReport, certify

__all__ = ["CertifiedReport", "certify"]
