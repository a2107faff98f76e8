"""The `linear` model: fixed filters that know each site's position."""
