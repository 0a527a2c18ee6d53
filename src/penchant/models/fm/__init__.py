"""Factorization machines, and Bayesian matrix factorization, which shares their treatment of posterior draws."""
