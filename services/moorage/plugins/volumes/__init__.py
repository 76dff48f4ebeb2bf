"""The plugins that place pods where their volumes can be used."""
