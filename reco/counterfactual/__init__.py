"""A StarGAN that translates an image into a similar image of another class."""
