"""The built-in functions, one module for each family. `signatures` explains how they are declared."""
