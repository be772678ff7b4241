"""Reading images, radiometry, tiles and coordinates."""
