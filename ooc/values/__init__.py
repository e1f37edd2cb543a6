"""A node with what its values mean, and stores and other libraries' arrays as such."""
