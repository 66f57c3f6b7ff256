"""From a config to the frozen values that a run is built from."""
