"""What users hold and call: `Array`, `Table` and the functions of the `ooc` namespace."""
