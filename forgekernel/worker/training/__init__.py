"""Record the first step of a user's training script, and study it by running it again. This runs in their process."""


class CannotStudy(Exception):
    """The message names the cause and the remedy."""
