"""The rows of the catalogue, by subject. Each module has its checks' names, its kinds of repair, and its rows."""
