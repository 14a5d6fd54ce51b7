"""The directed acyclic graph, and the queries that depend on its edges alone."""
