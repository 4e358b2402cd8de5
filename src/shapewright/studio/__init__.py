"""The browser interface of `shapewright studio`."""
