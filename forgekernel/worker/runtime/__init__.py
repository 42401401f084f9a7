"""The processes that hold tensors: a subject runs one implementation, and the judge holds the oracle."""
