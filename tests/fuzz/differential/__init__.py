"""Random tile programs and tensor graphs, run by Tegula and by a model of it in NumPy. See docs/testing.md."""
