"""Supervise a job on the measuring host, so that it survives its client and leaves no process behind.

The supervisor locks the GPU, writes the heartbeat, enforces the time limit, and records how the job ended.
"""
