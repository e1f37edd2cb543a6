"""The interpreter: readers, steps and passes, and the threads or cluster that run them."""
