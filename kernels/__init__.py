"""Op table, fusion, code generation, vector maths and the compile cache. Knows no files."""
