"""Pictures in files. The packages of the `images` extra are imported only when they are needed."""
