"""One reader for each dataset format, and the generator of synthetic scenes."""
