"""From expressions to passes: rewriting, scheduling, fusion and the memory budget."""
