"""What Python, HTTP, the dashboard, the command line and Django can do with a store.

Those fronts only read arguments and present results. Each check and each use of the store is
written once, here. `queries` has the reads, and `writes` the path that every change takes.
"""
