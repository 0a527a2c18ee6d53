"""The models, each beside the solvers that only it uses."""
