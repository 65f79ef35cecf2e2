"""The figures. Each `draw_*` function returns a matplotlib figure without its title."""
