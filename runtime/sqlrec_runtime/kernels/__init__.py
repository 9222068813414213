"""The few loops that NumPy cannot fuse, compiled by Numba on first use and then kept on disk."""
