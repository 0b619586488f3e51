"""Solvers: how each model is solved quickly. The models themselves say what is solved."""
