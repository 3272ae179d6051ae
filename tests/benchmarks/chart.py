"""The bill benchmark's table as an SVG, with a panel for each model."""

COLOURS = ("#9aa5b5", "#14907f", "#7fd0c4")
DASHED = 'stroke="#889" stroke-dasharray="3"'
LEFT, PANEL, SCALE, TOP, ROW, BAR = 165, 340, 230, 78, 40, 10


def bar_chart(columns, rows):
    height = TOP + ROW * len(rows) + 30
    parts = ['<rect width="100%" height="100%" fill="#fff"/>']
    for index, (model, caching) in enumerate(columns):
        panel, series = divmod(index, len(COLOURS))
        x, colour = LEFT + panel * PANEL, COLOURS[series]
        if series == 0:
            parts += [
                text(x, 18, model, 'font-weight="bold"'),
                f'<path d="M{x + SCALE} {TOP - 6}V{height - 28}" {DASHED}/>',
                text(x + SCALE, TOP - 10, "no caching", 'text-anchor="middle" font-size="10"'),
            ]
        y = 26 + 14 * series
        parts += [bar(x, y, BAR, colour), text(x + 15, y + 9, caching, 'font-size="11"')]
        for place, shares in enumerate(rows.values()):
            y, width = TOP + place * ROW + series * (BAR + 1), shares[index] * SCALE
            figure = text(x + width + 4, y + 9, f"{shares[index]:.2f}", 'font-size="10"')
            parts += [bar(x, y, width, colour), figure]
    parts += [
        text(LEFT - 10, TOP + n * ROW + 20, name, 'text-anchor="end"')
        for n, name in enumerate(rows)
    ]
    note = "Input bill as a share of no caching. Emulated provider, generated traffic."
    parts.append(text(LEFT, height - 10, note))
    size = f'width="{LEFT + 2 * PANEL}" height="{height}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])


def bar(x, y, width, colour):
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR}" fill="{colour}"/>'


def text(x, y, words, attributes=""):
    return f'<text x="{x:.0f}" y="{y}" fill="#223" {attributes}>{words}</text>'
