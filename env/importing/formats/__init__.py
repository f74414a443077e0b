"""The readers of each format. They yield `items.Item`s and touch no store."""
