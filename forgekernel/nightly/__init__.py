"""Plan a nightly run, record its results, and keep the folder that it can be resumed from."""
