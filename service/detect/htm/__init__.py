"""Either side of a stream's HTM model: values into input bits, and raw scores into statistics."""
