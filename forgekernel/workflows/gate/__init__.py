"""Check kernels and time them against their targets: `check`, `gate`, `compare`, `watch`, `bisect`, `profile`."""
