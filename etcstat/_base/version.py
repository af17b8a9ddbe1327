"""The package's version, where every layer can read it."""

VERSION = "0.4.0"
