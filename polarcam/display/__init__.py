"""Views, colour maps and colouring: from Stokes values to RGBA pictures."""
