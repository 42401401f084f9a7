"""Serve a client on the measuring host: keep its jobs and the copies of its files.

A client calls `Agent` directly, or over ssh through `serve`.
"""
