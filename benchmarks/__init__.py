"""Lanewise beside its peers. A suite is a module with `rows(options)`, which `harness` checks and times."""
