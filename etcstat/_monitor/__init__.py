"""The table of audits behind a monitor, and the bets on them. docs/betting.md has the proof."""
