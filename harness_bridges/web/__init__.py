"""The web app, where a person sees and corrects their memory. `ui` and `serve` both serve it."""
