"""Read and edit the workspace's history."""
