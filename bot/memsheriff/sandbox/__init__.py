"""Stand-ins for Buildkite and GitHub on loopback, and a sample project whose jobs really run.

The demo and the tests share them. They are written from the two services' documentation.
"""
