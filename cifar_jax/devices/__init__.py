"""The hardware: where work is placed, how it is compiled, and the memory that it runs in."""
