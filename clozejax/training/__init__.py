"""The training loop, the step and the optimisers, which train any problem."""
