"""Named REPLs: Jupyter kernels that outlive the command which started them."""
