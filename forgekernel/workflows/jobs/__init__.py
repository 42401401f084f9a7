"""List, follow, cancel and collect the workspace's jobs."""
