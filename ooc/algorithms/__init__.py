"""How each operation that is more than a kernel streams, in terms of the five kinds."""
