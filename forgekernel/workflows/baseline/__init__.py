"""Archive a baseline from a card's references, from a bench script, or from a file."""
