"""Parameter estimation by counting and by EM."""
