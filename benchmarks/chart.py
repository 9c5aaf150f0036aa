"""Draws each workload's ratio to kube-scheduler as a bar."""

_LEFT, _WIDTH, _ROW, _TOP = 110, 480, 24, 40


def chart(ratios):
    unit, bottom = _WIDTH / max(*ratios.values(), 1), _TOP + _ROW * len(ratios)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">Binds a second, against kube-scheduler</text>',
    ]
    for number, (name, ratio) in enumerate(ratios.items()):
        top, end = _TOP + number * _ROW, _LEFT + ratio * unit
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{ratio * unit:.0f}" height="18" fill="#3b7dd8"/>',
            f'<text x="{end + 6:.0f}" y="{top + 14}">{ratio:.1f}x</text>',
        ]
    peer = f"{_LEFT + unit:.0f}"
    parts += [
        f'<path d="M{peer} {_TOP - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{peer}" y="{bottom + 16}" text-anchor="middle">kube-scheduler</text>',
    ]
    size = f'width="{_LEFT + _WIDTH + 60}" height="{bottom + 28}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])
