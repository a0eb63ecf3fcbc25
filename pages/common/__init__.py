"""State, widgets and charts that the pages share."""
