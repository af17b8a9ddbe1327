"""All that validity rests on. docs/guarantee.md maps each step of the proof to its file."""
