"""The passes that turn a graph into a schedule of kernels. `pipeline` lists them in order."""
