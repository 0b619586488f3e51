"""How the covariances that PLS asks for are computed quickly: for one fit, and for every fold at once."""
