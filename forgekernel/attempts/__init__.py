"""Detect saves during `watch`, store each attempt, and choose the best one."""
