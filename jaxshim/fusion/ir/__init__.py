"""The intermediate representation: a typed SSA program that computes one item of a batch."""
