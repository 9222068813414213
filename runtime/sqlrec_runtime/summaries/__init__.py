"""The figures that the web console shows of the live store, and the process that computes them."""
