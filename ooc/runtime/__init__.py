"""The interpreter: readers, programs and passes, and the threads or cluster that run them."""
