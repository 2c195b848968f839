"""Child agents for `coordinator`, built on its extension API alone."""
