"""One module per routine: route selection, workspace, and numerical guards."""
