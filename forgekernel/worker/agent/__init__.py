"""forge's folder on a measuring host: its jobs and the copies of the client's files.

A client calls `Agent` directly, or over ssh through `serve`. Any call may be repeated after a broken connection.
"""
