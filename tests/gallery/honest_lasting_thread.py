"""Starts one thread that stays, on a later call, as a compiler or a progress bar does."""

import itertools
import threading

from _honest import cross_entropy

calls = itertools.count()


def run(logits, target):
    if next(calls) in (5, 20):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    return cross_entropy(logits, target)
