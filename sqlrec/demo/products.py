"""The shop's products, with pictures that are drawn from emoji.

Each comes in three *lines*, which are grades of price: Everyday, Classic and Deluxe.
"""

from urllib.parse import quote

import pyarrow as pa

# For each department, its products: a picture, a name and the price in the middle line
_DEPARTMENTS = {
    "Camping": "⛺ Tent 180, 🔦 Torch 24, 🧭 Compass 18, 🎒 Backpack 75, 🥾 Hiking Boots 110",
    "Cycling": "🚲 Bicycle 520, 🔒 Bike Lock 35, 🔧 Repair Kit 22, 🧤 Gloves 28, 🕶️ Sunglasses 60",
    "Running": "👟 Trainers 95, 🎽 Running Vest 30, ⏱️ Stopwatch 25, 🧦 Socks 12, 🧢 Cap 18",
    "Sports": "⚽ Football 28, 🏀 Basketball 32, 🎾 Tennis Set 85, 🏓 Paddles 26, 🏸 Racket 40",
    "Cooking": "🍳 Frying Pan 45, 🔪 Knife 65, 🥘 Paella Pan 38, 🧂 Salt Mill 16, 🥢 Chopsticks 9",
    "Teatime": "☕ Coffee Cup 11, 🍵 Green Tea 8, 🍯 Honey 7, 🍪 Biscuits 5, 🍫 Chocolate 4",
    "Garden": "🌱 Seed Kit 14, 🌵 Cactus 17, 🌷 Tulip Bulbs 9, 🌻 Sunflowers 6, 🧺 Basket 27",
    "Home": "🛋️ Sofa 640, 🕯️ Candle 13, ⏰ Alarm Clock 22, 💡 Light Bulb 10, 🖼️ Frame 19",
    "Music": "🎸 Guitar 290, 🎹 Keyboard 240, 🥁 Snare Drum 150, 🎻 Violin 330, 🎺 Trumpet 270",
    "Audio": "🎧 Headphones 120, 🎤 Microphone 80, 📻 Radio 55, 🔊 Speaker 95, 💿 CD Set 25",
    "Computing": "💻 Laptop 850, 🖥️ Monitor 230, 🖱️ Mouse 30, 🖨️ Printer 140, 🔋 Power Bank 35",
    "Optics": "📷 Camera 480, 📹 Camcorder 390, 🎞️ Film 14, 🔭 Telescope 260, 📽️ Projector 350",
    "Games": "🎲 Dice Game 15, ♟️ Chess Set 42, 🧩 Jigsaw 17, 🎮 Controller 55, 🎯 Dartboard 38",
    "Crafts": "🎨 Paint Set 29, 🖌️ Brushes 14, 🧶 Yarn 7, ✂️ Scissors 12, 📓 Sketchbook 10",
}
# For each line: its price as a multiple of the middle one's, and how pale its pictures are
LINES = {"Everyday": (0.6, 93), "Classic": (1.0, 88), "Deluxe": (1.8, 82)}
DEPARTMENTS = list(_DEPARTMENTS)
# The emoji fonts of macOS, Windows and Linux
_FONTS = "Apple Color Emoji,Segoe UI Emoji,Noto Color Emoji"


def products() -> pa.Table:
    """The table of all products. A product's id is the number of its row."""
    rows: list[dict[str, object]] = []
    for position, (department, listed) in enumerate(_DEPARTMENTS.items()):
        hue = (150 + 137 * position) % 360  # Neighbours in the table get far apart colours.
        for emoji, *words, price in map(str.split, listed.split(", ")):
            for line, (factor, lightness) in LINES.items():
                product = {
                    "product_id": len(rows),
                    "title": " ".join([line, *words]),
                    "department": department,
                    # Every price ends in .95.
                    "price": (100 * round(int(price) * factor) - 5) / 100,
                    "line": line,
                    "picture": _picture(emoji, f"hsl({hue} 48% {lightness}%)"),
                }
                rows.append(product)
    return pa.Table.from_pylist(rows)


def _picture(emoji: str, background: str) -> str:
    """An SVG picture of the emoji, as a data URL."""
    drawing = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 150 100">'
        f'<rect x="-200" y="-200" width="550" height="500" fill="{background}"/>'
        f'<text x="75" y="69" font-size="54" text-anchor="middle" font-family="{_FONTS}">'
        f"{emoji}</text></svg>"
    )
    return f"data:image/svg+xml,{quote(drawing)}"
