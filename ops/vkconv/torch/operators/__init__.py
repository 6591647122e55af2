"""The handlers, by family. Importing a module registers its own."""
