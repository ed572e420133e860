"""Memory probes: a function is measured in a child process, under the watched project's own interpreter.

Everything here also runs on machines that have only Python 3.10 and torch. `inside` is the child's part,
and the only one that imports torch.
"""
