"""The checks behind `pinfold doctor`."""
