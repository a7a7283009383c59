"""One module per routine, which selects the route and manages its workspace and guards."""
